"""The flags of opt-tool, as keyword arguments."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class Flags(TypedDict, total=False):
    """The flags of `opt-tool --help`, with underscores for hyphens.

    `kv_cache=64` is `--kv-cache=64`, `dim={"batch": 1}` is `--dim=batch=1`, and a
    list repeats its flag. None and False leave a flag out.
    """

    cpu: str | None
    defaults: Literal["auto", "inputs", "weights"] | None
    dim: Mapping[str, int] | None
    emit: Literal["weft", "linalg"] | None
    extract: str | None
    keep: Sequence[str] | None
    onnx_target: Literal["standard", "ort"] | None
    opset: int | None
    weight_storage: Literal["exact", "f32"] | None
    weights: Literal["file", "inline", "reference"] | None

    O0: bool
    decompose: Sequence[str] | None
    pass_pipeline: str | None
    skip: Sequence[str] | None
    stop_after: (
        Literal[
            "import", "normalize", "fuse", "interface", "precision", "place", "train"
        ]
        | None
    )

    head: Literal["logits", "argmax", "logprobs", "loss"] | None
    kv_cache: int | None
    lm_head_chunk: int | Literal["auto", "off"] | None
    logits: Literal["all", "last"] | None

    autocast: Literal["bf16", "f16"] | None
    io_types: Literal["keep", "narrow"] | None
    keep_wide: Sequence[str] | None
    outlier_threshold: float | None
    quantize: Literal["int8", "int4", "fp8", "ternary"] | None
    quantize_activations: Literal["auto", "float", "narrow"] | None

    layers_per_stage: Sequence[int] | None
    pipeline_stages: int | None
    stage_memory: int | str | None
    stage_positions: int | None
    tensor_parallel: int | None

    betas: Sequence[float] | None
    epsilon: float | None
    learning_rate: float | None
    momentum: float | None
    optimizer: Literal["sgd", "adagrad", "adam", "adamw", "prodigy"] | None
    optimizer_state: Literal["f32", "int8"] | None
    recompute: bool
    tie_weights: bool
    train: bool
    trainable: Sequence[str] | None
    trained_weights: StrPath | None
    weight_decay: float | None

    remarks: bool
    report: StrPath | None
    reproducer: StrPath | None
    verify: bool
    verify_inputs: StrPath | None
    verify_tolerance: float | None


def _spell_values(value: object) -> list[str]:
    if isinstance(value, os.PathLike):
        return [os.fsdecode(value)]
    if isinstance(value, Mapping):
        return [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(entry) for entry in value]
    return [str(value)]


def spell(flags: Flags) -> list[str]:
    """Returns the words for opt-tool, which checks the values."""
    words = []
    for name, value in flags.items():
        if name not in Flags.__annotations__:
            close = difflib.get_close_matches(name, Flags.__annotations__, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"unexpected keyword argument {name!r}{hint}")
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [f"{flag}={text}" for text in _spell_values(value)]
    return words
