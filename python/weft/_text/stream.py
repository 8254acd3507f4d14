"""Answers, and their text while it is being generated."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

from weft._text.engine import Engine, Job
from weft._text.native import End, Event
from weft._text.tokenizer import Detokenizer

Ending: TypeAlias = Literal["stop", "length", "cache_full", "prompt_too_long"]

_ENDINGS: dict[End, Ending] = {
    End.STOP_TOKEN: "stop",
    End.TOKEN_LIMIT: "length",
    End.CACHE_FULL: "cache_full",
    End.PROMPT_TOO_LONG: "prompt_too_long",
}


@dataclass
class Answer:
    """What a model added to a prompt."""

    #: Without special tokens or the stop token.
    text: str = ""
    #: With the stop token.
    tokens: list[int] = field(default_factory=list)
    #: None if it has not ended, or was given up.
    end: Ending | None = None
    prompt_tokens: list[int] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return self.text


class AnswerWriter:
    def __init__(self, prompt_tokens: list[int], detokenizer: Detokenizer) -> None:
        self.answer = Answer(prompt_tokens=prompt_tokens)
        self._detokenizer = detokenizer

    def add(self, event: Event) -> str:
        """Returns the text that is new."""
        text = ""
        if event.token is not None:
            self.answer.tokens.append(event.token)
            if event.end != End.STOP_TOKEN:
                text = self._detokenizer.add(event.token)
        if event.end != End.NOT_ENDED:
            text += self._detokenizer.finish()
            self.answer.end = _ENDINGS[event.end]
        self.answer.text += text
        return text


class Stream:
    """Yields an answer's text in pieces of whole characters.

    `answer` has what has been read so far. A stream may be dropped at any time.
    """

    def __init__(self, engine: Engine, job: Job, writer: AnswerWriter) -> None:
        self.answer = writer.answer
        self._engine, self._job, self._writer = engine, job, writer
        #: Sees each piece before the reader does.
        self.on_text: Callable[[str], None] = lambda text: None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while event := self._engine.take_event(self._job):
            if text := self._writer.add(event):
                self.on_text(text)
                return text
        raise StopIteration

    def read(self) -> Answer:
        """Waits for the rest of the answer."""
        for _ in self:
            pass
        return self.answer

    def close(self) -> None:
        """Gives up the rest of the answer. Any thread may call it."""
        self._job.is_cancelled = True
