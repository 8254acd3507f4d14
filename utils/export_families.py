#!/usr/bin/env python3
"""Export tiny random-weight models of many families with both PyTorch exporters.

    export_families.py OUT
    export_families.py OUT 'gemma*' '*-opset23'

Each export becomes a folder in OUT, with model.onnx,
test_data_set_K/{input,output}_N.pb and facts.json, which says how many rotations,
attentions, norms and heads the architecture has. Expected values are ONNX Runtime's
with its optimisations off, and are checked against PyTorch's. Folders that exist are
left alone.

Needs torch 2.10, transformers 5.17, onnxscript, onnx and onnxruntime.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import torch
from families.decoders import DECODERS
from families.encoders import ENCODERS
from families.export import write_folder


def describe(error: BaseException) -> str:
    """The innermost cause, on one line: the exporters wrap it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="where the folders go")
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="globs of the folders to make"
    )
    args = parser.parse_args()
    chosen = {
        family.folder_name(variant): (family, variant)
        for family in DECODERS + ENCODERS
        for variant in family.variants
        if any(
            fnmatch(family.folder_name(variant), pattern) for pattern in args.patterns
        )
    }
    if not chosen:
        parser.error("no folder's name matches")

    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    failed = False
    for name, (family, variant) in chosen.items():
        if (args.out / name).exists():
            continue
        with tempfile.TemporaryDirectory(prefix=".", dir=args.out) as scratch:
            folder = Path(scratch) / name
            folder.mkdir()
            try:
                write_folder(family, variant, folder)
            except Exception as error:  # The exporters' errors share no other base.
                failed = True
                print(f"FAIL  {name}: {describe(error)}", flush=True)
            else:
                folder.rename(args.out / name)
                print(f"ok    {name}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
