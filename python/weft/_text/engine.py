"""Shares one native generator among threads and unfinished streams."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence

from weft._text.native import End, Event, NativeGenerator, Request
from weft._tools import Error


class Job:
    """The requests of one call, and the events that its caller has not yet taken."""

    def __init__(self, requests: Sequence[Request], batch_size: int = 1) -> None:
        self.requests, self.batch_size = requests, batch_size
        self.events: deque[Event] = deque()
        self.unfinished = len(requests)
        self.failure: str | None = None
        self.is_cancelled = False

    def needs_steps(self) -> bool:
        return self.unfinished > 0 and self.failure is None and not self.is_cancelled


class Engine:
    """Runs one job at a time.

    No lock is held between steps, since a stream's reader may never come back. A
    caller that finds another job running takes that job's steps until it ends.
    """

    def __init__(self, native: NativeGenerator) -> None:
        self._native = native
        self.capacity = native.capacity
        self._process = os.getpid()
        self._lock, self._next_in_line = threading.Lock(), threading.Lock()
        # Weak, so that the job of a stream that was dropped costs nothing more.
        self._running: weakref.ref[Job] | None = None
        self._release = weakref.finalize(self, _close, native, self._process)
        # A daemon thread may still be in a step when the interpreter ends.
        self._release.atexit = False

    def take_event(self, job: Job) -> Event | None:
        """Returns None once the job has ended."""
        while job.needs_steps() and not job.events:
            self._acquire()
            try:
                if job.needs_steps() and not job.events:
                    self._step(job)
            finally:
                self._lock.release()
        if job.is_cancelled:
            return None
        if job.events:
            return job.events.popleft()
        if job.failure is not None:
            raise Error(job.failure)
        return None

    def close(self) -> None:
        if os.getpid() == self._process:
            self._acquire()
            try:
                self._release()
            finally:
                self._lock.release()

    def _acquire(self) -> None:
        if os.getpid() != self._process:
            raise Error("a generator does not survive a fork; make one in this process")
        # With one lock, the thread that has just released it would win it again.
        with self._next_in_line:
            self._lock.acquire()

    def _step(self, waiting: Job) -> None:
        if not self._release.alive:
            raise Error("the generator is closed")
        running = self._running and self._running()
        job = running if running and running.needs_steps() else waiting
        try:
            if job is not running:
                self._running = weakref.ref(job)
                self._native.start(job.requests, job.batch_size)
            events = self._native.step()
            job.events.extend(events)
            ended = sum(event.end != End.NOT_ENDED for event in events)
            job.unfinished = job.unfinished - ended if events else 0
        except Error as error:
            job.failure = str(error)
        except BaseException:
            # The step's tokens may be lost.
            job.failure = "the generation was interrupted"
            raise


def _close(native: NativeGenerator, owner: int) -> None:
    # A forked process has the generator's memory, but not its threads.
    if os.getpid() == owner:
        native.close()
