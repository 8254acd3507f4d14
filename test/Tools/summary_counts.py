# RUN: %python %s %t
"""The summary counts each fused op once."""

import re
from pathlib import Path

from support.check_model import save_model
from support.graph import Graph
from support.runner import run_tests
from support.tools import count_ops, run_tool


def test_the_head_is_no_linear(folder: Path) -> None:
    for linears in (0, 2):
        g = Graph()
        ids = g.input("input_ids", ["batch", "length"], "int64")
        x = g.op("Gather", g.weight("table", [50, 8]), ids)
        for _ in range(linears):
            x = g.op("Tanh", g.op("MatMul", x, g.weight("dense", [8, 8])))
        x = g.op("LayerNormalization", x, g.weight("gain", [8]))
        logits = g.op("MatMul", x, g.weight("head", [8, 50]))
        g.output(logits, "logits", ["batch", "length", 50])

        output = folder / "out.mlir"
        summary = run_tool(
            "opt-tool", save_model(g.model(), folder), "-o", output
        ).stderr
        counts = count_ops(output)
        assert (counts["linear"], counts["lm_head"]) == (linears, 1), counts
        assert "1 lm_head" in summary, summary
        listed = re.findall(r"(\d+) linear", summary)
        assert listed == ([str(linears)] if linears else []), summary


if __name__ == "__main__":
    run_tests(globals())
