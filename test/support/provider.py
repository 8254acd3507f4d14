"""Opens sessions of ONNX Runtime with Weft's provider, and reads their logs."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import onnx
import onnxruntime

from support.compare import assert_same
from support.reference import Reference, run_session
from support.tensors import Tensors

NAME = "WeftExecutionProvider"
TOLERANCE = 1e-4
LOG_INFORMATION = 1

Settings = Mapping[str, str]


def add_provider(options: Any, flags: Settings, library: Path | None = None) -> None:
    """The first call in a process registers `library`, by default lit's."""
    if not any(x.ep_name == NAME for x in onnxruntime.get_ep_devices()):
        path = library or os.environ["WEFT_PROVIDER"]
        onnxruntime.register_execution_provider_library(NAME, str(path))
    devices = [x for x in onnxruntime.get_ep_devices() if x.ep_name == NAME]
    options.add_provider_for_devices(devices, dict(flags))


def find_onnxruntime() -> Path:
    """The C library in the Python package."""
    folder = Path(onnxruntime.__file__).with_name("capi")
    return next(folder.glob("libonnxruntime.so.*"))


@contextmanager
def _capture_stderr(into: list[str]) -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    with TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            into.append(file.read())


class Session:
    """`flags` are the provider's options, and `config` the session's."""

    def __init__(
        self,
        model: Path | onnx.ModelProto,
        flags: Settings | None = None,
        config: Settings | None = None,
        optimised: bool = False,
        threads: int = 1,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = LOG_INFORMATION
        options.intra_op_num_threads = threads
        if not optimised:
            levels = onnxruntime.GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_DISABLE_ALL
        for key, value in (config or {}).items():
            options.add_session_config_entry(key, value)
        add_provider(options, flags or {})
        source = model if isinstance(model, Path) else model.SerializeToString()
        captured: list[str] = []
        with _capture_stderr(captured):
            # Python would otherwise answer an error with a session without Weft.
            self.session = onnxruntime.InferenceSession(
                source, options, enable_fallback=False
            )
        #: The provider's part of the log, without ONNX Runtime's prefixes.
        self.log = "\n".join(
            re.findall(r"Weft: (.*?)(?=\n\S*\d{4}-\d\d-\d\d |\Z)", captured[0], re.S)
        )

    @property
    def split(self) -> tuple[int, int]:
        """In the main graph, the nodes left to ONNX Runtime, and Weft's groups."""
        pattern = r"compiled (\d+) of (\d+) nodes; groups: (\d+)"
        taken, total, groups = map(int, re.findall(pattern, self.log)[-1])
        return total - taken, groups

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self.session, inputs)

    def check(self, source: Path | onnx.ModelProto, *data_sets: Tensors) -> None:
        """Expects the values of ONNX Runtime's CPU provider."""
        reference = Reference(source)
        for inputs in data_sets:
            assert_same(self.run(inputs), reference.run(inputs), TOLERANCE)
