"""Writes the files that the tests of this folder open, with the tools on PATH.

Run it once for a release that changes a format, from `test/`:

    PYTHONPATH=. python Compatibility/Inputs/write_files.py Compatibility/Inputs/0.1.0
"""

import lzma
import sys
import tempfile
from pathlib import Path

from support.check_model import save_model
from support.released import BATCHES, DECODER, MLIR_FLAGS, NATIVE_FLAGS, with_twins
from support.tools import compile_model, run_command, run_tool
from support.training import compile_step, write_batches

folder = Path(sys.argv[1])
source = save_model(DECODER.model(), folder)
for name, flags in MLIR_FLAGS.items():
    compile_model(source, folder / f"{name}.mlir", *flags)

with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    for name, flags in NATIVE_FLAGS.items():
        library = compile_model(source, scratch / f"{name}.so", "--cpu=x86-64", *flags)
        (folder / f"{name}.so.xz").write_bytes(lzma.compress(library.read_bytes()))
    write_batches(scratch, BATCHES)
    step = compile_step(with_twins(DECODER.model()), scratch)
    checkpoint = folder / "twins.checkpoint"
    run_tool(*run_command(step, scratch, "--steps=2", f"--checkpoint={checkpoint}"))
