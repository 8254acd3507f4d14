"""The benchmarks. Importing any of them turns off the peers' usage reports."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenVINO sends an event when it is imported, unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
# The checkout's `weft` package, which utils/python.sh leaves out.
sys.path.append(str(Path(__file__).parents[1] / "python"))
