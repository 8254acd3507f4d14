"""How to continue a prompt: a caller's options, over the model's defaults."""

import difflib
import numbers
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

from weft._tools import Error

_LARGEST_COUNT = 2**63 - 1
_SEED_COUNT = 2**64


class GenerationOptions(TypedDict, total=False):
    """The keywords of a call that generates. None takes the model's default."""

    max_new_tokens: int | None
    #: 0 takes the likeliest token.
    temperature: float | None
    #: These are off at 0, 1 and 1.
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    #: Ids, in place of the model's.
    stop_tokens: Sequence[int] | None
    #: Continues a string as it is, without the chat template.
    raw: bool | None
    #: JSON schemas, for the chat template.
    tools: Sequence[Mapping[str, Any]] | None
    template_variables: Mapping[str, Any] | None


def is_integer(value: Any, least: int, most: int = _LARGEST_COUNT) -> bool:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_whole and least <= value <= most


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and abs(value) < 1e300


def _are_tokens(value: Any) -> bool:
    is_list = isinstance(value, list | tuple | set | frozenset | range)
    return is_list and all(is_integer(token, 0) for token in value)


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "max_new_tokens": ("a positive integer", lambda x: is_integer(x, 1)),
    "temperature": ("a number, at least 0", lambda x: _is_number(x) and x >= 0),
    "top_k": ("an integer, at least 0", lambda x: is_integer(x, 0)),
    "top_p": ("above 0 and at most 1", lambda x: _is_number(x) and 0 < x <= 1),
    "repetition_penalty": ("a positive number", lambda x: _is_number(x) and x > 0),
    "seed": ("from 0 to 2**64 - 1", lambda x: is_integer(x, 0, _SEED_COUNT - 1)),
    "stop_tokens": ("a list of token ids", _are_tokens),
}


def _check_names(names: Iterable[str]) -> None:
    known = GenerationOptions.__annotations__
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"unexpected keyword argument {name!r}{hint}")


def is_valid(name: str, value: Any) -> bool:
    return _RULES[name][1](value)


def read_sampling(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that are fields of `Sampling` and not None, checked."""
    given = {x: options[x] for x in _RULES if options.get(x) is not None}
    for name, value in given.items():
        rule, holds = _RULES[name]
        if not holds(value):
            raise Error(f"{name} must be {rule}, not {value!r}")
    return given


@dataclass(frozen=True)
class Sampling:
    """The defaults are those of transformers, except that the length has no limit."""

    max_new_tokens: int = _LARGEST_COUNT
    do_sample: bool = False
    temperature: float = 1
    top_k: int = 50
    top_p: float = 1
    repetition_penalty: float = 1
    seed: int = 0
    stop_tokens: Sequence[int] = ()

    def override(self, options: GenerationOptions) -> Self:
        _check_names(options)
        given: dict[str, Any] = {"seed": secrets.randbits(64)} | read_sampling(options)
        if given.keys() & {"temperature", "top_k", "top_p"}:
            given["do_sample"] = True
        return replace(self, **given)

    def for_row(self, row: int) -> Self:
        """Equal prompts in a batch should get different samples."""
        return replace(self, seed=(int(self.seed) + row) % _SEED_COUNT)
