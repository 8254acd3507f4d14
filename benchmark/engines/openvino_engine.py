"""Runs a model in OpenVINO, held to f32 or as NNCF quantises it."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from benchmark.engines.ort_engine import median_ms
from benchmark.engines.task import Setting, Task
from benchmark.models.sources import cached
from examples.real_models.models import require
from support.tensors import Tensors


@lru_cache(maxsize=1)
def _compile(
    source: Path, shapes: tuple[tuple[int, ...], ...], setting: Setting
) -> Any:
    if setting.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    core = require("openvino").Core()
    model = core.read_model(source)
    if shapes:
        model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": setting.threads,
        # It would also pin this thread, and so the other engines' processes.
        "ENABLE_CPU_PINNING": False,
        # Left alone, it rounds to bf16 where the CPU has that, and caches in 8 bits.
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    return core.compile_model(model, "CPU", options)


def quantized(task: Task) -> Path:
    """Weights and activations in int8, with scales from the task's own inputs."""

    def write(file: Path) -> None:
        nncf, openvino = require("nncf"), require("openvino")
        model = nncf.quantize(
            openvino.Core().read_model(task.source),
            nncf.Dataset([task.inputs]),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=1,
        )
        openvino.save_model(model, file, compress_to_fp16=False)

    return cached(f"openvino/{task.workload.model}-int8.xml", write)


class OpenVino:
    def __init__(self, task: Task, in_int8: bool = False) -> None:
        # Fixed sizes suit it best, but a decoder's change with every step.
        is_decoder = task.workload.architecture.key_width
        shapes = () if is_decoder else tuple(x.shape for x in task.inputs.values())
        compiled = _compile(
            quantized(task) if in_int8 else task.source, shapes, task.setting
        )
        self._request = compiled.create_infer_request()
        # The request keeps its inputs, so that a timed run copies nothing.
        self._request.infer(task.inputs, share_outputs=True)

    def outputs(self) -> Tensors:
        results = self._request.results
        return {port.get_any_name(): values for port, values in results.items()}

    def time(self, repeat: int) -> float:
        return median_ms(lambda: self._request.infer(share_outputs=True), repeat)
