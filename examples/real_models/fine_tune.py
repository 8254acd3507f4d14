"""Fine-tune SmolLM2-135M on the start of "Tom Sawyer", with f32 and with int8 state.

The first and final losses are means over the first and the last pass through the text.
The loss must fall, and int8 state must end within 2% of f32's final loss, with under
30% of the bytes for the moments that it quantises.

utils/setup.sh examples/real_models/requirements.txt
utils/python.sh examples/real_models/fine_tune.py
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.checkpoint import read_checkpoint
from support.tensors import write_inputs
from support.tools import ToolError, compile_model

LARGEST_LOSS_CHANGE = 0.02
LARGEST_SHARE = 0.3


def write_batches(source: Path, args: argparse.Namespace) -> None:
    tokens = models.read_tokens(source, args.text)
    if len(tokens) <= args.batches * args.tokens:
        sys.exit(f"{args.text} has only {len(tokens)} tokens.")
    shutil.rmtree(args.folder / "batches", ignore_errors=True)
    for index in range(args.batches):
        piece = tokens[index * args.tokens :][: args.tokens + 1]
        inputs = models.training_inputs(source, piece)
        write_inputs(args.folder / "batches" / str(index), inputs, "npy")


def train(source: Path, state: str, args: argparse.Namespace) -> list[float]:
    """Shows the progress, and returns each step's loss."""
    flags = f"--optimizer-state={state}", f"--learning-rate={args.learning_rate}"
    step = compile_model(source, args.folder / "step.so", "--train", *flags)
    command = [
        "weft-run",
        str(step),
        f"--inputs={args.folder / 'batches'}",
        f"--steps={args.passes * args.batches}",
        f"--checkpoint={args.folder / state}.checkpoint",
        "--replace-checkpoint",
    ]
    losses: list[float] = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            print(f"{state}: {line}", end="", file=sys.stderr)
            losses += map(float, re.findall(r": loss ([\d.]+)", line))
    if process.returncode != 0:
        raise ToolError("The training failed.")
    return losses


def count_bytes(wide_file: Path, narrow_file: Path) -> tuple[int, int, int]:
    """The quantised moments in int8 with their scales, those in f32, and all in f32."""
    wide, narrow = read_checkpoint(wide_file), read_checkpoint(narrow_file)
    moments = [name for name in wide if name.startswith(("mean:", "square:"))]
    coded = [name for name in moments if name not in narrow]
    return (
        sum(
            narrow[f"coded {n}"].nbytes + narrow[f"peaks of {n}"].nbytes for n in coded
        ),
        sum(wide[name].nbytes for name in coded),
        sum(wide[name].nbytes for name in moments),
    )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--text", type=Path, default=models.TOM_SAWYER)
    add("--tokens", type=positive, default=256, help="in each batch")
    add("--batches", type=positive, default=12, help="how many to cut from the text")
    add("--passes", type=positive, default=3, help="through the batches; at least 2")
    add("--learning-rate", type=float, default=5e-5)
    add("--folder", type=Path, default=Path("build/fine_tune"))
    args = parser.parse_args()
    if args.passes < 2:
        parser.error("it takes two passes to see the loss fall")
    return args


def main() -> None:
    args = parse_arguments()
    source = models.smollm2_folder(args.export_python) / "model.onnx"
    write_batches(source, args)
    first, final = {}, {}
    for state in ("f32", "int8"):
        losses = train(source, state, args)
        first[state] = statistics.mean(losses[: args.batches])
        final[state] = statistics.mean(losses[-args.batches :])

    for state in final:
        print(f"{state} state: first loss {first[state]:.4f}, final {final[state]:.4f}")
    change = final["int8"] / final["f32"] - 1
    print(f"int8 state changes the final loss by {change:+.2%}.")
    checkpoint = args.folder / "f32.checkpoint"
    narrow, wide, whole = count_bytes(checkpoint, args.folder / "int8.checkpoint")
    print(
        f"It quantises {wide / whole:.1%} of the {whole / 1e6:.0f} MB of moments, "
        f"to {narrow / wide:.1%} of their bytes."
    )
    trained = args.folder / "trained.onnx"
    compile_model(source, trained, f"--trained-weights={checkpoint}")
    print(f"The model that was trained with f32 state is {trained}.")

    if any(final[state] >= first[state] for state in final):
        sys.exit("The loss did not fall.")
    if abs(change) > LARGEST_LOSS_CHANGE or narrow / wide >= LARGEST_SHARE:
        sys.exit("int8 state missed its bounds.")


if __name__ == "__main__":
    run_main(main)
