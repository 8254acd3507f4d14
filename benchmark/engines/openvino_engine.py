"""Runs a model in OpenVINO, held to f32."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from benchmark.engines.ort_engine import median_ms
from benchmark.engines.task import Setting, Task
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


class OpenVino:
    def __init__(self, task: Task) -> None:
        # Fixed sizes suit it best, but a decoder's change with every step.
        is_decoder = task.workload.architecture.key_width
        shapes = () if is_decoder else tuple(x.shape for x in task.inputs.values())
        compiled = _compile(task.source, shapes, task.setting)
        self._request = compiled.create_infer_request()
        # The request keeps its inputs, so that a timed run copies nothing.
        self._request.infer(task.inputs, share_outputs=True)

    def outputs(self) -> Tensors:
        results = self._request.results
        return {port.get_any_name(): values for port, values in results.items()}

    def time(self, repeat: int) -> float:
        return median_ms(lambda: self._request.infer(share_outputs=True), repeat)
