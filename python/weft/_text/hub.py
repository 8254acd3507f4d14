"""Downloads files from a repository on Hugging Face's hub."""

import glob
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import tqdm

from weft._tools import Error

# The entry "location" of a tensor's external_data, up to its value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def list_external_data(model: Path) -> set[str]:
    """Needs no protobuf. A chance match in a weight names no file, so does no harm."""
    if model.stat().st_size == 0:
        return set()
    names = set()
    with (
        model.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for match in _LOCATION.finditer(data):
            size = sum((byte & 127) << 7 * i for i, byte in enumerate(match[1]))
            names.add(data[match.end() : match.end() + size].decode(errors="replace"))
    return names


class _Progress(tqdm):  # type: ignore[misc]
    """Shows only downloads that take a while, as most calls find nothing to do."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 1})


class Repository:
    """One commit, of which `folder` has the files that have been downloaded."""

    def __init__(
        self, name: str, revision: str | None, patterns: Sequence[str]
    ) -> None:
        self._name = name
        self.folder = self._download(revision, patterns)

    def fetch(self, files: Sequence[str]) -> None:
        """Skips those that the repository lacks."""
        if missing := [file for file in files if not (self.folder / file).exists()]:
            self._download(self.folder.name, list(map(glob.escape, missing)))

    def list_files(self) -> list[str]:
        with self._explain_failure():
            revision = self.folder.name
            return list(huggingface_hub.list_repo_files(self._name, revision=revision))

    def _download(self, revision: str | None, patterns: Sequence[str]) -> Path:
        with self._explain_failure():
            folder = huggingface_hub.snapshot_download(
                self._name,
                revision=revision,
                allow_patterns=list(patterns),
                tqdm_class=_Progress,
            )
        return Path(folder)

    @contextmanager
    def _explain_failure(self) -> Iterator[None]:
        try:
            yield
        # Its errors, and those of its HTTP client, have no other base in common.
        except Exception as error:
            raise Error(
                f"{self._name} is no folder, and cannot be read from the hub: {error}"
            ) from error
