"""Runs steps of training, and reads what they save."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from support.check_model import save_model
from support.checkpoint import read_checkpoint
from support.decoder import Decoder
from support.graph import Graph
from support.ranks import mpirun
from support.tensors import Array, Tensors, write_inputs
from support.tools import Word, compile_model, run_command, run_tool

# After the first step, SGD's velocity is the gradient.
KEEP_GRADIENTS = ("--optimizer=sgd", "--momentum=0.5")
IGNORED_LABEL = -100


@dataclass(frozen=True)
class Training:
    checkpoint: Path
    state: Tensors
    losses: list[float]

    def part(self, role: str) -> Tensors:
        """One tensor of the state for each weight, by the weight's name."""
        return {
            name.removeprefix(f"{role}:"): value
            for name, value in self.state.items()
            if name.startswith(f"{role}:")
        }


def compile_step(model: onnx.ModelProto, folder: Path, *flags: str) -> Path:
    source = save_model(model, folder)
    return compile_model(source, folder / "step.so", "--train", *flags)


def write_batches(folder: Path, batches: Sequence[Tensors]) -> None:
    shutil.rmtree(folder / "inputs", ignore_errors=True)
    for index, batch in enumerate(batches):
        write_inputs(folder / "inputs" / str(index), batch, "npy")


def train(
    step: Path, batches: Sequence[Tensors], folder: Path, *flags: str, ranks: int = 1
) -> Training:
    write_batches(folder, batches)
    checkpoint = folder / "checkpoint.safetensors"
    command: list[Word] = run_command(
        step, folder, f"--checkpoint={checkpoint}", "--replace-checkpoint", *flags
    )
    command = mpirun((ranks, command)) if ranks > 1 else [*command, "--threads=2"]
    losses = re.findall(r"^step .*: loss (\S+),", run_tool(*command).stderr, re.M)
    return Training(checkpoint, read_checkpoint(checkpoint), [*map(float, losses)])


def labelled(decoder: Decoder, length: int, past: int = 0, rows: int = 2) -> Tensors:
    """A batch in which about a quarter of the positions have no label."""
    batch = decoder.inputs(length, past, left_padding=(0,) * rows)
    random = np.random.default_rng([length, past, rows, 1])
    labels = random.integers(decoder.vocabulary, size=(rows, length))
    labels[:, 1::4] = IGNORED_LABEL
    return batch | {"labels": labels}


def cross_entropy(logits: Array, labels: Array) -> float:
    counts = labels != IGNORED_LABEL
    rows = logits[counts].astype(np.float64)
    picked = rows[np.arange(len(rows)), labels[counts]]
    return float((np.log(np.exp(rows).sum(-1)) - picked).mean())


def initializers(model: onnx.ModelProto) -> Tensors:
    return {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}


def with_weights(model: onnx.ModelProto, weights: Tensors) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for tensor in changed.graph.initializer:
        if tensor.name in weights:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            values = weights[tensor.name].astype(dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return changed


def slope(
    loss: Callable[[Tensors], float],
    weights: Tensors,
    name: str,
    direction: Array,
    width: float,
) -> float:
    """The central difference of the loss as one weight moves along `direction`."""
    up, down = (
        loss(weights | {name: weights[name] + distance * direction})
        for distance in (width, -width)
    )
    return (up - down) / (2 * width)


def dropping_model(count: int, rate: float) -> onnx.ModelProto:
    """The sum of dropout(a * x) and dropout(b * x), for weights a and b of ones."""
    g = Graph()
    x, terms = g.input("x", [count]), []
    for name in "ab":
        product = g.op("Mul", g.constant(np.ones(count, np.float32), name), x)
        terms.append(g.op("Dropout", product, rate, np.True_))
    g.output(g.op("ReduceSum", g.op("Add", *terms), keepdims=0), "loss", [])
    return g.model()
