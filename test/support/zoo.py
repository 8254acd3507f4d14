"""One small model of each family, and a check of their ONNX output in a runtime."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx

from support import bert, gpt2, stateful, vision
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import differences
from support.decoder import Decoder
from support.experts import Experts, spell
from support.onnx_output import write_onnx
from support.precision import TOLERANCES
from support.quantization import relative_error, with_rounded_weights
from support.reference import Reference
from support.runtimes import Runtime
from support.tensors import Tensors

# Rounded activations are off by about 1 % in each of the products on a path.
ROUNDING_ERROR = 0.05

#: A model and its data sets.
Member = tuple[onnx.ModelProto, Mapping[str, Tensors]]


def _decoder(decoder: Decoder) -> Member:
    return decoder.model(), {
        "first_token": decoder.inputs(1),
        "prefill": decoder.inputs(17, left_padding=(0, 0)),
        "padded_prefill": decoder.inputs(6, left_padding=(0, 2)),
        "prefill_on_cache": decoder.inputs(5, past=7, left_padding=(0, 2)),
        "decode": decoder.inputs(1, past=67, left_padding=(0, 9, 66)),
    }


def _experts(*spellings: str) -> Member:
    experts = Experts(has_bias=True)
    return spell(experts, *spellings), experts.data_sets(crowd=40)


def _stateful(*mixers: stateful.Layer) -> Member:
    model = stateful.language_model(*mixers)
    source, data_sets = stateful.SourceSteps(model), {}
    has_mask = any(value.name == "attention_mask" for value in model.graph.input)
    total = 0
    for name, length in {"prompt": 5, "step": 1}.items():
        ids = stateful.random_ids(1, length)
        total += length
        mask = {"attention_mask": np.ones((1, total), np.int64)} if has_mask else {}
        data_sets[name] = {"input_ids": ids, **mask, **source.state}
        source.step(ids[0])
    return model, data_sets


ZOO: dict[str, Callable[[], Member]] = {
    "bert": lambda: (bert.build(), bert.data_sets()),
    "gpt2": lambda: (gpt2.build(), gpt2.data_sets()),
    "vision": lambda: (vision.build(), vision.data_sets()),
    "llama": lambda: _decoder(Decoder()),
    "llama_f16": lambda: _decoder(
        Decoder(dtype=np.float16, mask_fill=None, layer_count=1)
    ),
    "experts": lambda: _experts("scattered", "dense"),
    "sliding_window": lambda: _stateful(
        stateful.spelt_convolution, stateful.attention(window=3)
    ),
    # These sources have operators of the current ONNX Runtime.
    "contrib_attention": lambda: _stateful(stateful.group_query_attention()),
    "contrib_experts": lambda: _experts("moe"),
    "contrib_recurrent": lambda: _stateful(stateful.convolution, stateful.gated_delta),
}


def _find_problems(
    runtime: Runtime, output: Path, member: Member, tolerance: float
) -> list[str]:
    model, data_sets = member
    try:
        results = runtime(output, list(data_sets.values()))
    except RuntimeError as error:
        return [f"{output} is refused: {error}"]
    reference = Reference(model)
    return [
        f"{output}, {name}, {line}"
        for (name, inputs), actual in zip(data_sets.items(), results, strict=True)
        for line in differences(actual, reference.run(inputs), tolerance)
    ]


def check_zoo(runtime: Runtime, folder: Path, *flags: str) -> None:
    """Expects the values of each source in the current ONNX Runtime."""
    problems = []
    for name, build in ZOO.items():
        member = build()
        output = write_onnx(save_model(member[0], folder / name), *flags)
        tolerance = TOLERANCES["f16"] if name.endswith("f16") else MODEL_TOLERANCE
        problems += _find_problems(runtime, output.path, member, tolerance)
    if problems:
        raise AssertionError("\n".join(problems))


def check_quantized(runtime: Runtime, folder: Path, scheme: str, *flags: str) -> None:
    """Expects the values of a float decoder whose weights NumPy rounded.

    By default the activations may be rounded too, which allows only a loose bound.
    """
    model, data_sets = _decoder(Decoder(layer_count=1))
    source = save_model(model, folder)
    rounded = with_rounded_weights(source, scheme)
    flags += (f"--quantize={scheme}",)

    exact = write_onnx(source, *flags, "--quantize-activations=float").path
    problems = _find_problems(runtime, exact, (rounded, data_sets), MODEL_TOLERANCE)
    if problems:
        raise AssertionError("\n".join(problems))

    inputs = data_sets["prefill_on_cache"]
    (actual,) = runtime(write_onnx(source, *flags).path, [inputs])
    error = relative_error(actual["logits"], Reference(rounded).run(inputs)["logits"])
    assert error < ROUNDING_ERROR, error
