"""Compare Weft's gradients, and ten steps of each optimiser, with PyTorch's.

Each folder has a small decoder in f32 as model.onnx, and test_data_set_N folders in
ONNX's layout, which become the batches. PyTorch runs the same graph.

  gradients  the worst weight's |difference| / |gradient|
  loss       the worst step's difference, relative where the loss is above 1
  weights    |difference| / |distance moved| over all weights, after the last step

A key's bias has a gradient of 0 but for rounding, and an adaptive optimiser makes whole
steps of that noise. Such numbers are counted, and left out of the last figure.

utils/setup.sh utils/requirements-training.txt
utils/python.sh utils/check_training.py llama gpt2 --flags=--recompute
"""

import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import prodigyopt
import safetensors.torch
import torch
from training.torch_interpreter import OPERATORS, TorchModel, Values, to_torch

from benchmark.report.tables import print_table
from examples.script import make_parser, run_main
from support.tensors import write_inputs
from support.tools import compile_model, run_tool

STEPS = 10
IGNORED_LABEL = -100
TOLERANCE = 1e-4
WEIGHT_TOLERANCE = 1e-3
# Below this share of its weight's largest, a gradient is rounding error.
NOISE = 1e-6

# Weft's flags after --optimizer=, and the same in PyTorch.
OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd --learning-rate=0.05": partial(torch.optim.SGD, lr=0.05),
    "sgd --learning-rate=0.02 --momentum=0.9 --weight-decay=0.1": partial(
        torch.optim.SGD, lr=0.02, momentum=0.9, weight_decay=0.1
    ),
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adamw --betas=0.8,0.95 --weight-decay=0.5": partial(
        torch.optim.AdamW, betas=(0.8, 0.95), weight_decay=0.5
    ),
    "prodigy": prodigyopt.Prodigy,
}


def read_batch(folder: Path, model: onnx.ModelProto, seed: int) -> Values:
    """Adds random labels. Also proves the interpreter on the stored logits."""
    batch = {
        value.name: to_torch(onnx.load_tensor(folder / f"input_{index}.pb"))
        for index, value in enumerate(model.graph.input)
    }
    logits = TorchModel(model).run(batch)["logits"]
    stored = to_torch(onnx.load_tensor(folder / "output_0.pb"))
    torch.testing.assert_close(logits, stored, rtol=TOLERANCE, atol=TOLERANCE)
    rows, length, vocabulary = logits.shape
    labels = np.random.default_rng(seed).integers(vocabulary, size=(rows, length))
    is_padding = batch["attention_mask"][:, -length:] == 0
    batch["labels"] = torch.tensor(labels).masked_fill(is_padding, IGNORED_LABEL)
    return batch


def backward(model: TorchModel, batch: Values) -> float:
    logits = model.run(batch)["logits"].flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(logits, batch["labels"].flatten())
    loss.backward()
    return float(loss.detach())


def match(model: TorchModel, checkpoint: Values, role: str) -> list[tuple[Any, Any]]:
    """Each parameter that has a gradient, with Weft's tensor in the same layout."""
    pairs = []
    for key, tensor in checkpoint.items():
        if key.startswith(f"{role}:"):
            parameter, is_transposed = model.weights[key.removeprefix(f"{role}:")]
            pairs.append((parameter, tensor.T if is_transposed else tensor))
    trained = [id(each) for each in model.parameters if each.grad is not None]
    if sorted(id(parameter) for parameter, _ in pairs) != sorted(trained):
        sys.exit("Weft and PyTorch train different weights.")
    return pairs


class Comparison:
    def __init__(self, folder: Path, scratch: Path, flags: list[str]) -> None:
        self.source, self.scratch, self.flags = folder / "model.onnx", scratch, flags
        self.model = onnx.load(self.source)
        if unknown := {n.op_type for n in self.model.graph.node} - OPERATORS.keys():
            sys.exit(f"{self.source}: the interpreter lacks {', '.join(unknown)}")
        self.batches = [
            read_batch(each, self.model, seed)
            for seed, each in enumerate(sorted(folder.glob("test_data_set_*")))
        ]
        if not self.batches:
            sys.exit(f"{folder} has no test_data_set_0")
        # The gradients are those of the first, so let it be the largest.
        self.batches.sort(key=lambda batch: -batch["labels"].numel())
        for index, batch in enumerate(self.batches):
            arrays = {name: tensor.numpy() for name, tensor in batch.items()}
            write_inputs(scratch / "batches" / str(index), arrays, "pb")

    def train_weft(self, optimizer: str, steps: int) -> tuple[list[float], Values]:
        flags = "--train", *f"--optimizer={optimizer}".split(), *self.flags
        step = compile_model(self.source, self.scratch / "step.so", *flags)
        checkpoint = self.scratch / "checkpoint"
        files = "--inputs", self.scratch / "batches", "--checkpoint", checkpoint
        options = f"--steps={steps}", "--replace-checkpoint"
        log = run_tool("weft-run", step, *files, *options).stderr
        losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]
        return losses, safetensors.torch.load(checkpoint.read_bytes())

    def compare_gradients(self) -> tuple[float, float, int]:
        # After one step, the velocity is the gradient.
        (loss,), checkpoint = self.train_weft("sgd --momentum=0.5", steps=1)
        model = TorchModel(self.model)
        expected = backward(model, self.batches[0])
        errors = [
            (gradient - parameter.grad).norm() / parameter.grad.norm()
            for parameter, gradient in match(model, checkpoint, "velocity")
        ]
        return abs(loss / expected - 1), float(np.max(errors)), 0

    def compare_steps(self, optimizer: str) -> tuple[float, float, int]:
        losses, checkpoint = self.train_weft(optimizer, STEPS)
        model = TorchModel(self.model)
        starts = {id(each): each.detach().clone() for each in model.parameters}
        peer = OPTIMIZERS[optimizer](model.parameters)
        peaks = {key: torch.zeros_like(start) for key, start in starts.items()}
        expected = []
        for step in range(STEPS):
            peer.zero_grad()
            expected.append(backward(model, self.batches[step % len(self.batches)]))
            for each in model.parameters:
                if each.grad is not None:
                    peaks[id(each)] = peaks[id(each)].maximum(each.grad.abs())
            peer.step()
        apart, moved, noisy = 0.0, 0.0, 0
        for parameter, weight in match(model, checkpoint, "weight"):
            end, peak = parameter.detach(), peaks[id(parameter)]
            is_noise = (peak > 0) & (peak < NOISE * peak.max())
            apart += float((end - weight)[~is_noise].square().sum())
            moved += float((end - starts[id(parameter)])[~is_noise].square().sum())
            noisy += int(is_noise.sum())
        # Weft prints six decimals, however small the loss is.
        loss_error = np.max(abs(np.subtract(losses, expected)) / np.fmax(expected, 1))
        return float(loss_error), (apart / moved) ** 0.5, noisy


def check(folder: Path, flags: list[str]) -> bool:
    with TemporaryDirectory() as scratch:
        comparison = Comparison(folder, Path(scratch), flags)
        results = [("gradients", *comparison.compare_gradients(), TOLERANCE)]
        results += [
            (each, *comparison.compare_steps(each), WEIGHT_TOLERANCE)
            for each in OPTIMIZERS
        ]
    rows = []
    for name, loss, error, noisy, tolerance in results:
        verdict = "ok" if loss < TOLERANCE and error < tolerance else "MISS"
        rows.append([name, f"{loss:.1e}", f"{error:.1e}", str(noisy), verdict])
    heading = folder.name, "loss", "gradients or weights", "left out", "verdict"
    print_table(heading, rows)
    return all(row[-1] == "ok" for row in rows)


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for opt-tool")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if missed := [str(each) for each in args.folders if not check(each, args.flags)]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    run_main(main)
