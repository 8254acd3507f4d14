# RUN: %python %s
"""The code in docs/extending.md is all of examples/fusion_plugin, and nothing else."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/fusion_plugin"
FILES = {
    "tablegen": "Ops.td",
    "cpp": "Plugin.cpp",
    "cmake": "CMakeLists.txt",
    "mlir": "test/fuse-swiglu.mlir",
    "python": "test/lit.cfg",
}

page = (ROOT / "docs/extending.md").read_text()
blocks = re.findall(r"^```(\w+)\n(.*?)^```$", page, re.M | re.S)
assert {language for language, _ in blocks} == {*FILES, "sh"}
for language, name in FILES.items():
    shown = "\n".join(code for each, code in blocks if each == language)
    text = (EXAMPLE / name).read_text()
    without_licence = re.sub(r"\A//===-.*?===//\n\n", "", text, flags=re.S)
    assert shown == without_licence, f"the page's copy of {name} differs"
