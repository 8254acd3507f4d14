"""Scores SmolLM2 on the start of Mark Twain's "The Adventures of Tom Sawyer" (1876).

The text, which is in the public domain, is cut into pieces of 512 tokens. Each is run
as one prompt, and its second half is scored, as llama-perplexity does.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmark.engines.entrants import ENTRANTS, engine_of
from benchmark.engines.llama_engine import describe_build
from benchmark.engines.task import Setting, Task
from benchmark.models.sources import cached
from benchmark.models.workloads import Workload
from examples.real_models import models
from examples.real_models.precision import perplexity
from support.tensors import Array

PIECE = 512
MOST_PIECES = 16


@dataclass(frozen=True)
class Passage(Workload):
    ids: tuple[int, ...] = ()

    def tokens(self) -> Array:
        return np.array([self.ids], np.int64)


def read_pieces(source: Path, count: int) -> Array:
    return models.read_tokens(source)[: count * PIECE].reshape(count, PIECE)


def _score(entrant: str, pieces: Array, source: Path, setting: Setting) -> float:
    logarithms = []
    scored = (np.arange(PIECE) >= PIECE // 2)[None]
    for ids in pieces:
        passage = Passage("SmolLM2", "a passage", 1, PIECE, ids=tuple(ids))
        with TemporaryDirectory(dir=setting.folder) as folder:
            task = Task(passage, source, setting, Path(folder), timed=False)
            logits = ENTRANTS[entrant].start(task).outputs()["logits"]
        logarithms.append(np.log(perplexity(logits, ids[None], scored)))
    return float(np.exp(np.mean(logarithms)))


def measure_perplexity(entrant: str, pieces: Array, task: Task) -> float:
    """A peer's is cached, unless Weft wrote its model."""
    find_file = ENTRANTS[entrant].file
    if "weft" in entrant or not find_file:
        return _score(entrant, pieces, task.source, task.setting)

    def write(file: Path) -> None:
        file.write_text(str(_score(entrant, pieces, task.source, task.setting)))

    # A new model, text or build of the peer gives a new key.
    key = pieces.tobytes() + str(find_file(task).stat().st_mtime_ns).encode()
    if engine_of(entrant) == "llama":
        key += describe_build(task.setting).encode()
    name = f"perplexity/{entrant}-{zlib.crc32(key):08x}.txt"
    return float(cached(name, write).read_text())
