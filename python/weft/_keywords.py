"""Turns keyword arguments into the flags of opt-tool."""

import difflib
import os
from collections.abc import Iterable, Mapping

from weft._flags import Flags


def _spell_values(value: object) -> list[str]:
    if isinstance(value, os.PathLike):
        return [os.fsdecode(value)]
    if isinstance(value, Mapping):
        return [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(entry) for entry in value]
    return [str(value)]


def spell(flags: Flags) -> list[str]:
    """Returns the words for opt-tool, which checks the values."""
    words = []
    for name, value in flags.items():
        if name not in Flags.__annotations__:
            close = difflib.get_close_matches(name, Flags.__annotations__, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"unexpected keyword argument {name!r}{hint}")
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [f"{flag}={text}" for text in _spell_values(value)]
    return words
