"""Folders of samples for --calibrate."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from support.tensors import Layout, Tensors, write_inputs


def calibrate_flag(
    folder: Path, samples: Iterable[Tensors], layout: Layout = "npy"
) -> str:
    shutil.rmtree(folder / "samples", ignore_errors=True)
    for number, inputs in enumerate(samples):
        write_inputs(folder / "samples" / str(number), inputs, layout)
    return f"--calibrate={folder / 'samples'}"
