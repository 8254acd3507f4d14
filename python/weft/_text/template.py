"""Renders a model's chat template as transformers does."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn, TypeAlias

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from weft._text.folder import ModelFolder, look_up, read_text
from weft._text.options import GenerationOptions
from weft._tools import Error

Message: TypeAlias = Mapping[str, Any]


class _GenerationTag(jinja2.ext.Extension):
    """Marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        block = jinja2.nodes.CallBlock(self.call_method("_render"), [], [], body)
        return block.set_lineno(line)

    def _render(self, caller: Callable[[], str]) -> str:
        return caller()


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
    )


def _make_environment(sources: Mapping[str, str]) -> jinja2.Environment:
    # A template is a stranger's code.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        loader=jinja2.DictLoader(sources),
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment


def _read_sources(folder: ModelFolder) -> dict[str, str]:
    """By name. Files of Jinja take priority over entries in JSON."""
    others = folder.find("additional_chat_templates")
    files = {file.stem: file for file in others.glob("*.jinja")} if others else {}
    if default := folder.find("chat_template.jinja"):
        files["default"] = default
    if files:
        return {name: read_text(file) for name, file in files.items()}

    for name in ("tokenizer_config.json", "chat_template.json"):
        if not (entry := folder.read_json(name).get("chat_template")):
            continue
        if isinstance(entry, list):
            entry = {str(look_up(x, "name")): look_up(x, "template") for x in entry}
        sources = entry if isinstance(entry, dict) else {"default": entry}
        if not all(isinstance(source, str) for source in sources.values()):
            raise Error(f"the chat_template in {folder.find(name)} is not text")
        return sources
    return {}


def _keep_data(value: object) -> object:
    """A template could call any method of a caller's object, so it gets only data."""
    if isinstance(value, Mapping):
        return {key: _keep_data(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_keep_data(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a chat template takes JSON's types, not {type(value).__name__}")


class ChatTemplate:
    def __init__(self, folder: ModelFolder, special_tokens: Mapping[str, str]) -> None:
        self._sources = _read_sources(folder)
        self._environment = _make_environment(self._sources)
        self._special_tokens = special_tokens

    def exists(self) -> bool:
        return bool(self._sources)

    def render(self, messages: Sequence[Message], options: GenerationOptions) -> str:
        tools = options.get("tools")
        name = self._choose(has_tools=tools is not None)
        variables = {
            **self._special_tokens,
            "messages": [
                {key: value for key, value in message.items() if value is not None}
                for message in messages
            ],
            "tools": tools,
            "documents": None,
            "add_generation_prompt": True,
            **(options.get("template_variables") or {}),
        }
        data = _keep_data(variables)
        try:
            return self._environment.get_template(name).render(data)
        # A template's expressions can raise anything.
        except Exception as error:
            raise Error(f"the chat template failed: {error}") from error

    def _choose(self, has_tools: bool) -> str:
        if has_tools and "tool_use" in self._sources:
            return "tool_use"
        if "default" in self._sources:
            return "default"
        if not self._sources:
            raise Error("the model has no chat template, so a prompt must be a string")
        names = ", ".join(sorted(self._sources))
        raise Error(f"the model has no default chat template, only {names}")
