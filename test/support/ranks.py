"""Runs a model of several ranks: in threads through its C interface, or on MPI."""

import ctypes
import itertools
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

import numpy as np
import onnx

from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.graph import onnx_type
from support.library import Library, RunError, _read, _Tensor
from support.reference import Reference
from support.tensors import Tensors
from support.tools import Word, compile_model

# Only a hang takes this long.
PATIENCE_SECONDS = 120

_Transfer = CFUNCTYPE(c_void_p, c_void_p, c_int64, c_int64, c_void_p, c_int64)
_Wait = CFUNCTYPE(c_int, c_void_p, c_void_p)


class _Communicator(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("rank", c_int64),
        ("size", c_int64),
        ("send", _Transfer),
        ("receive", _Transfer),
        ("wait", _Wait),
        ("poll", c_void_p),
    )


class _Network:
    """Pairs the nth send with the nth receive of the same ranks and tag, like MPI."""

    def __init__(self) -> None:
        self._counters: dict[tuple[Any, ...], itertools.count[int]] = {}
        self._slots: dict[tuple[int, ...], SimpleQueue[bytes]] = {}

    def next_slot(self, side: str, *route: int) -> SimpleQueue[bytes]:
        number = next(self._counters.setdefault((side, *route), itertools.count()))
        return self._slots.setdefault((*route, number), SimpleQueue())


class Rank(Library):
    """One rank's session. `sent` has the size of each message of the last run."""

    def __init__(self, path: Path, network: _Network, rank: int, size: int) -> None:
        super().__init__(path)
        self.sent: list[int] = []
        self._greeted: set[int] = set()
        self._network, self._rank = network, rank
        self._numbers = itertools.count(1)
        self._receives: dict[int, tuple[SimpleQueue[bytes], int, int]] = {}
        calls = _Transfer(self._send), _Transfer(self._receive), _Wait(self._wait)
        self._communicator = _Communicator(None, rank, size, *calls, None)
        if self._session:
            self._code.weftDestroySession(self._session)
        create = self._code.weftCreateRankSession
        create.restype = c_void_p
        self._session = c_void_p(create(c_int64(1), ctypes.byref(self._communicator)))

    def _send(self, _: int, peer: int, tag: int, data: int, size: int) -> int:
        # The first message to each peer says which model this rank holds.
        if peer in self._greeted:
            self.sent.append(size)
        self._greeted.add(peer)
        slot = self._network.next_slot("send", self._rank, peer, tag)
        slot.put(ctypes.string_at(data, size) if size else b"")
        return next(self._numbers)

    def _receive(self, _: int, peer: int, tag: int, data: int, size: int) -> int:
        slot = self._network.next_slot("receive", peer, self._rank, tag)
        request = next(self._numbers)
        self._receives[request] = slot, data, size
        return request

    def _wait(self, _: int, request: int) -> bool:
        if request not in self._receives:
            return True
        slot, data, size = self._receives.pop(request)
        try:
            message = slot.get(timeout=PATIENCE_SECONDS)
        except Empty:
            return False
        ctypes.memmove(data, message, min(size, len(message)))
        return len(message) == size

    def weight_bytes(self) -> int:
        self._code.weftGetWeightBytes.restype = c_int64
        return int(self._code.weftGetWeightBytes(self._session))

    def set_micro_batches(self, count: int) -> None:
        self._code.weftSetMicroBatches(self._session, c_int64(count))

    def run(self, inputs: Tensors) -> Tensors:
        """Leaves out the outputs that another stage gets."""
        self.sent.clear()
        arrays = [np.asarray(inputs[name], order="C") for name in self.inputs]
        given = (_Tensor * len(arrays))()
        for tensor, array in zip(given, arrays, strict=True):
            tensor.type, tensor.rank = onnx_type(array.dtype), array.ndim
            tensor.shape = (c_int64 * array.ndim)(*array.shape)
            tensor.data = array.ctypes.data
        results = (_Tensor * len(self.outputs))()
        if message := self._code.weftRun(self._session, given, results):
            raise RunError(message.decode())
        return {
            name: _read(result, arrays)
            for name, result in zip(self.outputs, results, strict=True)
            if result.data or (self._rank == 0 and 0 in result.shape[: result.rank])
        }


class Job:
    """A thread for each rank, for a `with` block."""

    def __init__(self, path: Path, shards: int = 1, stages: int = 1) -> None:
        network, size = _Network(), shards * stages
        self.ranks = [Rank(path, network, rank, size) for rank in range(size)]
        self._shards = shards

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for rank in self.ranks:
            rank.__exit__(*error)

    def run(self, inputs: Tensors) -> Tensors:
        """The outputs, of which all shards of the first stage have the same bits."""
        with ThreadPoolExecutor(len(self.ranks)) as pool:
            results: list[Tensors] = [*pool.map(lambda r: r.run(inputs), self.ranks)]
        first, *others = results
        for outputs in others[: self._shards - 1]:
            for name, value in first.items():
                assert outputs[name].tobytes() == value.tobytes(), f"{name} differs"
        return first


def place(
    model: onnx.ModelProto, folder: Path, *flags: str, shards: int = 1, stages: int = 1
) -> Path:
    """Writes folder/out.mlir and folder/report.json, and returns the native code."""
    flags += (f"--tensor-parallel={shards}",) * (shards > 1)
    flags += (f"--pipeline-stages={stages}",) * (stages > 1)
    source = save_model(model, folder)
    compile_model(source, folder / "out.mlir", *flags, f"--report={folder}/report.json")
    return compile_model(source, folder / "model.so", *flags)


def check_placed(
    model: onnx.ModelProto,
    folder: Path,
    data_sets: Sequence[Tensors],
    *flags: str,
    shards: int = 1,
    stages: int = 1,
    tolerance: float = MODEL_TOLERANCE,
) -> None:
    """Compares with ONNX Runtime, on one data set after another in the same job."""
    reference = Reference(model)
    path = place(model, folder, *flags, shards=shards, stages=stages)
    with Job(path, shards, stages) as job:
        for inputs in data_sets:
            assert_same(job.run(inputs), reference.run(inputs), tolerance)


def read_report(folder: Path) -> Any:
    return json.loads((folder / "report.json").read_text())


def mpirun(*groups: tuple[int, Sequence[Word]]) -> list[Word]:
    """The command that starts, for each group, that many ranks of that command."""
    words: list[Word] = [
        "mpirun",
        "--oversubscribe",
        "--timeout",
        str(PATIENCE_SECONDS),
    ]
    for count, command in groups:
        words += ["-n", str(count), *command, "--threads=1", ":"]
    return words[:-1]
