"""What a compiled model remembers of the ONNX file that it came from."""

import json
from dataclasses import dataclass
from typing import Any

from weft._library import Library


@dataclass(frozen=True)
class ModelMetadata:
    """The fields of ONNX Runtime's ModelMetadata. What is unknown is empty or 0."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Source:
    """The property "source", which may be missing, as may any of its keys."""

    def __init__(self, library: Library) -> None:
        values = library.get_properties("source")
        self._facts: dict[str, Any] = json.loads(values[0]) if values else {}
        self.input_labels: dict[str, list[str]] = self._facts.get("input_labels", {})
        self.output_labels: dict[str, list[str]] = self._facts.get("output_labels", {})

    def describe(self) -> ModelMetadata:
        return ModelMetadata(
            producer_name=self._facts.get("producer_name", ""),
            graph_name=self._facts.get("graph_name", ""),
            domain=self._facts.get("domain", ""),
            description=self._facts.get("description", ""),
            graph_description=self._facts.get("graph_description", ""),
            version=self._facts.get("version", 0),
            custom_metadata_map=dict(self._facts.get("metadata", {})),
        )
