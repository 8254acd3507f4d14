# Do not edit: `utils/python.sh utils/make_reference.py` writes this
# from include/weft/Compiler/Options.def.
# ruff: noqa: E501
# fmt: off
"""The flags of opt-tool, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class Flags(TypedDict, total=False):
    """The flags of `opt-tool --help`, with underscores for hyphens.

    `kv_cache=64` is `--kv-cache=64`, `dim={"batch": 1}` is `--dim=batch=1`, and a
    list repeats its flag. None and False leave a flag out.
    """

    emit: Literal["weft", "linalg", "stablehlo", "exec", "ptx"] | None
    keep: Sequence[str] | None
    weights: Literal["file", "inline", "reference"] | None
    onnx_target: str | None
    opset: int | None
    rank: int | None
    extract: str | None
    target: Literal["cpu", "cuda", "cuda-sim"] | None
    cpu: str | None
    gpu: str | None
    tf32: bool | None
    weight_storage: Literal["exact", "f32"] | None
    cached: bool | None
    dim: Mapping[str, int] | None
    defaults: Literal["auto", "inputs", "weights"] | None
    O0: bool | None
    stop_after: Literal["import", "normalize", "fuse", "interface", "precision", "place", "train"] | None
    skip: Sequence[str] | None
    decompose: Sequence[str] | None
    pass_pipeline: str | None
    after: Sequence[str] | None
    load_pass_plugin: Sequence[str] | None
    load_dialect_plugin: Sequence[str] | None
    lm_head_chunk: int | Literal["auto", "off"] | None
    logits: Literal["all", "last"] | None
    head: Literal["logits", "argmax", "logprobs", "loss"] | None
    kv_cache: int | None
    row_lengths: bool | None
    cache_type: Literal["source", "bf16", "f16", "fp8"] | None
    autocast: Literal["bf16", "f16"] | None
    io_types: Literal["keep", "narrow"] | None
    narrow_io: bool | None
    quantize: Literal["int8", "int4", "fp8", "ternary"] | None
    quantize_activations: Literal["auto", "float", "narrow"] | None
    outlier_threshold: float | None
    keep_wide: Sequence[str] | None
    calibrate: StrPath | None
    bit_budget: float | None
    tensor_parallel: int | None
    pipeline_stages: int | None
    layers_per_stage: Sequence[int] | None
    stage_memory: int | str | None
    stage_positions: int | None
    operation_rate: float | None
    read_rate: float | None
    send_rate: float | None
    train: bool | None
    trainable: Sequence[str] | None
    optimizer: Literal["sgd", "adagrad", "adam", "adamw", "prodigy"] | None
    learning_rate: float | None
    weight_decay: float | None
    momentum: float | None
    betas: Sequence[float] | None
    epsilon: float | None
    optimizer_state: Literal["f32", "int8"] | None
    recompute: bool | None
    tie_weights: bool | None
    trained_weights: StrPath | None
    remarks: bool | None
    report: StrPath | None
    verify: bool | None
    verify_inputs: StrPath | None
    verify_tolerance: float | None
    reproducer: StrPath | None
