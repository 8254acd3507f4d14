"""Has opt-tool write ONNX, and checks the result with ONNX's own tools."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from support.compare import differences
from support.reference import Reference, both_ways
from support.tensors import Tensors
from support.tools import run_tool


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


@dataclass(frozen=True)
class OnnxOutput:
    path: Path
    model: onnx.ModelProto
    summary: str

    def opsets(self) -> dict[str, int]:
        return {each.domain: each.version for each in self.model.opset_import}

    def op_counts(self) -> Counter[str]:
        return Counter(node.op_type for node in all_nodes(self.model.graph))

    def nodes(self, op_type: str) -> list[onnx.NodeProto]:
        return [node for node in all_nodes(self.model.graph) if node.op_type == op_type]

    def check_values(
        self,
        source: onnx.ModelProto,
        data_sets: Mapping[str, Tensors],
        tolerance: float | None = None,
    ) -> None:
        reference = Reference(source)
        expected = {name: reference.run(inputs) for name, inputs in data_sets.items()}
        problems = [
            f"{self.path.name}, {way}, {name}, {line}"
            for way, session in both_ways(self.path).items()
            for name, inputs in data_sets.items()
            for line in differences(session.run(inputs), expected[name], tolerance)
        ]
        if problems:
            raise AssertionError("\n".join(problems))


def write_onnx(source: Path, *flags: str) -> OnnxOutput:
    """Writes beside `source`, to a file named after the flags."""
    words = (flag.strip("-").replace(":", "_") for flag in flags)
    path = source.with_name("-".join(["out", *words]) + ".onnx")
    done = run_tool("opt-tool", source, *flags, "-o", path)
    onnx.checker.check_model(path, full_check=True)
    return OnnxOutput(path, onnx.load(path, load_external_data=False), done.stderr)
