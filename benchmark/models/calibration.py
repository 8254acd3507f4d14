"""The text that calibrates SmolLM2: Python's language reference, as pydoc has it.

It shares nothing with the novel that perplexity is measured on.
"""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmark.models.sources import cached
from examples.real_models import models
from support.tensors import Array, write_inputs

PASSAGES, LENGTH = 32, 512


def read_passages(decoder: Path) -> Array:
    """They are spread evenly over the text."""
    text = " ".join(" ".join(topics.values()).split())
    tokenizer = models.load_tokenizer(decoder.with_name("tokenizer.json"))
    ids = np.array(tokenizer.encode(text).ids, np.int64)
    starts = np.linspace(0, len(ids) - LENGTH, PASSAGES, dtype=np.int64)
    return np.stack([ids[start : start + LENGTH] for start in starts])


def calibration_folder(decoder: Path) -> Path:
    """For --calibrate."""

    def write(folder: Path) -> None:
        for number, ids in enumerate(read_passages(decoder)[:, None]):
            inputs = models.prefill_inputs(decoder, ids, np.ones_like(ids))
            write_inputs(folder / f"{number:02}", inputs, "npy")

    return cached(f"calibration-{PASSAGES}x{LENGTH}", write)
