"""Finds a model's files, in a folder or on the hub."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from weft._flags import StrPath
from weft._tools import Error

if TYPE_CHECKING:
    from weft._text.hub import Repository

_SMALL_FILES = (
    "additional_chat_templates/*.jinja",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_USUAL_MODELS = (
    "model.onnx",
    "onnx/model.onnx",
    "decoder_model_merged.onnx",
    "onnx/decoder_model_merged.onnx",
)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Error(f"{file} cannot be read: {error}") from error


def look_up(tree: object, *keys: str) -> Any:
    """The value in nested JSON objects, or None."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


class ModelFolder:
    """Small files are looked for beside the chosen ONNX file, then in the root."""

    def __init__(
        self, model: StrPath, file: StrPath | None, revision: str | None
    ) -> None:
        self.name = os.fspath(model)
        self._file = None if file is None else os.fspath(file)
        self._hub: Repository | None = None
        self._root = path = Path(model)
        if not path.exists():
            self._root = self._open_hub(model, revision)
        elif revision is not None:
            raise Error(f"{self.name} is not on the hub, so it has no revisions")
        elif not path.is_dir():
            if path.suffix.lower() != ".onnx" or file is not None:
                raise Error(f"{self.name} is not a model's folder")
            path = path.absolute()
            self._root = path.parents[1 if path.parent.name == "onnx" else 0]
            self._file = str(path.relative_to(self._root))
        self._places = [(self._root / (self._file or "model")).parent, self._root]

    def _open_hub(self, model: StrPath, revision: str | None) -> Path:
        is_name = isinstance(model, str) and _HUB_NAME.fullmatch(model)
        if not is_name or self.name.endswith(".onnx"):
            raise Error(f"{self.name} does not exist, and is no OWNER/NAME on the hub")
        # The hub's client is slow to import.
        from weft._text.hub import Repository

        inner = glob.escape(posixpath.dirname(posixpath.normpath(self._file or "")))
        patterns = {posixpath.join(x, y) for x in ("", inner) for y in _SMALL_FILES}
        self._hub = Repository(self.name, revision, sorted(patterns))
        return self._hub.folder

    def find(self, name: str) -> Path | None:
        return next((x / name for x in self._places if (x / name).exists()), None)

    def read_json(self, name: str) -> dict[str, Any]:
        """A missing file is empty."""
        file = self.find(name)
        try:
            contents = json.loads(read_text(file)) if file else {}
        except (RecursionError, ValueError) as error:
            raise Error(f"{file} is not valid JSON: {error}") from error
        if not isinstance(contents, dict):
            raise Error(f"{file} does not hold a JSON object")
        return contents

    def fetch_model(self) -> Path:
        """Returns the ONNX file, whose external data is then there too."""
        names = self._list_candidates()
        for name in names:
            if self._hub:
                self._hub.fetch([name])
            if (self._root / name).is_file():
                self._fetch_external_data(name)
                return self._root / name

        if others := ", ".join(self._list_models()):
            advice = f"choose one of these as the file: {others}"
        else:
            advice = "export the model with optimum or onnxruntime-genai's builder"
        raise Error(f"{self.name} has no {names[0]}; {advice}")

    def _list_candidates(self) -> Sequence[str]:
        if self._file is not None:
            return [posixpath.normpath(self._file)]
        config = self.read_json("genai_config.json")
        named = look_up(config, "model", "decoder", "filename")
        if not isinstance(named, str):
            return _USUAL_MODELS
        if named.startswith("/") or ".." in PurePosixPath(named).parts:
            raise Error(f"genai_config.json names a file outside its folder: {named}")
        return list(dict.fromkeys([named, *_USUAL_MODELS]))

    def _fetch_external_data(self, model: str) -> None:
        if self._hub:
            from weft._text.hub import list_external_data

            names = list_external_data(self._root / model)
            paths = (posixpath.join(posixpath.dirname(model), x) for x in names)
            self._hub.fetch(sorted(map(posixpath.normpath, paths)))

    def _list_models(self) -> list[str]:
        if self._hub:
            return [name for name in self._hub.list_files() if name.endswith(".onnx")]
        files = [*self._root.glob("*.onnx"), *self._root.glob("*/*.onnx")]
        return sorted(str(file.relative_to(self._root)) for file in files)
