"""The keywords of the Python module, from `opt-tool --list-options`."""

import json
from collections.abc import Iterator

# The types of Options.def. That of a choice is its values.
TYPES = {
    "Bytes": "int | str",
    "Chunk": 'int | Literal["auto", "off"]',
    "Integer": "int",
    "Integers": "Sequence[int]",
    "Names": "Sequence[str]",
    "Path": "StrPath",
    "Patterns": "Sequence[str]",
    "Real": "float",
    "Reals": "Sequence[float]",
    "Sizes": "Mapping[str, int]",
    "Text": "str",
    "bool": "bool",
}
ONLY_FOR_LIT = {"split-input-file", "verify-diagnostics"}
START = '''\
# Do not edit: `{command}` writes this
# from include/weft/Compiler/Options.def.
# ruff: noqa: E501
# fmt: off
"""The flags of opt-tool, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]


class Flags(TypedDict, total=False):
    """The flags of `opt-tool --help`, with underscores for hyphens.

    `kv_cache=64` is `--kv-cache=64`, `dim={{"batch": 1}}` is `--dim=batch=1`, and a
    list repeats its flag. None and False leave a flag out.
    """

'''


def describe_flags(options: str, command: str) -> Iterator[str]:
    yield START.format(command=command)
    for option in json.loads(options):
        if option["group"] and option["name"] not in ONLY_FOR_LIT:
            choices = option["choices"]
            kind = f"Literal{json.dumps(choices)}" if choices else TYPES[option["type"]]
            yield f"    {option['name'].replace('-', '_')}: {kind} | None\n"
