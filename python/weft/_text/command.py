"""The command `weft chat`."""

import argparse
import contextlib
import io
import os
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from weft._flags import Flags
from weft._text.chat import Chat
from weft._text.generator import Generator
from weft._text.options import GenerationOptions, read_sampling
from weft._text.stream import Stream
from weft._tools import Error

# Without these, a terminal only shows text. Tabs and newlines are not among them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _choose_action(kind: object) -> str:
    """For a flag of opt-tool, which checks the value."""
    choices = [typing.get_origin(x) or x for x in typing.get_args(kind)]
    if bool in choices:
        return "store_true"
    return "append" if Sequence in choices or Mapping in choices else "store"


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="weft chat",
        usage="%(prog)s MODEL [PROMPT] [flags]",
        description="Answers PROMPT, or else each line of standard input. "
        "On a terminal, Ctrl-C ends an answer and Ctrl-D ends the chat.",
        epilog="Sampling defaults come from the model's files. "
        "The flags of opt-tool, such as --quantize=int8, apply too.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or OWNER/NAME on Hugging Face's hub")
    add("prompt", metavar="PROMPT", nargs="?", help="the only question")
    add("--file", help="the ONNX file in MODEL, such as onnx/model_q4.onnx")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--system", metavar="TEXT", help="the system message")
    add("--raw", action="store_true", help="continue the text, without a template")
    add("--max-new-tokens", metavar="N", type=int, help="the longest answer")
    add("--temperature", metavar="X", type=float, help="0 takes the likeliest token")
    add("--top-k", metavar="N", type=int, help="sample from the N likeliest tokens")
    add("--top-p", metavar="X", type=float, help="sample from this much probability")
    add("--repetition-penalty", metavar="X", type=float, help="1 is none")
    add("--seed", metavar="N", type=int, help="make sampling repeatable")
    add("--threads", metavar="N", type=int, default=0, help="0 is one for each CPU")
    add("--kv-cache", metavar="N", type=int, help="how many tokens the cache holds")
    for name, kind in Flags.__annotations__.items():
        if name != "kv_cache":
            action = _choose_action(kind)
            flag = "--" + name.replace("_", "-")
            add(flag, action=action, default=None, help=argparse.SUPPRESS)
    return parser


def _tell(message: str) -> None:
    print(_CONTROL_CHARACTERS.sub("", message), file=sys.stderr)


def _tell_error(error: Error) -> None:
    # The tools' messages say so themselves.
    _tell(str(error) if "error: " in str(error) else f"error: {error}")


def _read_typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        # Importing it lets input() edit lines.
        import readline  # noqa: F401
    while True:
        try:
            if sys.stdout.isatty():
                yield input("> ")
            else:
                print("> ", end="", file=sys.stderr, flush=True)
                yield input()
        except KeyboardInterrupt:
            _tell("\n(Ctrl-D ends the chat)")
        except EOFError:
            _tell("")
            return


def _print_answer(stream: Stream) -> None:
    try:
        for text in stream:
            # A pipe may end at a terminal too.
            print(_CONTROL_CHARACTERS.sub("", text), end="", flush=True)
    finally:
        stream.close()
        print(flush=True)
    if stream.answer.end == "cache_full":
        _tell("warning: the answer filled the cache; --kv-cache sets its size")


def _answer_lines(ask: Callable[[str], Stream]) -> int:
    is_interactive, status = sys.stdin.isatty(), 0
    for line in _read_typed_lines() if is_interactive else sys.stdin:
        try:
            if line.strip():
                _print_answer(ask(line.rstrip("\r\n")))
        except KeyboardInterrupt:
            if not is_interactive:
                raise
        except Error as error:
            _tell_error(error)
            status = 0 if is_interactive else 1
    return status


def _select(arguments: argparse.Namespace, keywords: type) -> Any:
    given = vars(arguments).items()
    return {x: y for x, y in given if x in keywords.__annotations__ and y is not None}


def _chat(arguments: argparse.Namespace) -> int:
    options: GenerationOptions = _select(arguments, GenerationOptions)
    flags: Flags = _select(arguments, Flags)
    # A bad value should not wait for the compiler.
    read_sampling(options)
    if sys.stderr.isatty():
        _tell(f"Loading {arguments.model}, which is compiled on its first use.")
    generator = Generator(
        arguments.model,
        file=arguments.file,
        revision=arguments.revision,
        threads=arguments.threads,
        **flags,
    )
    chat = None
    if generator.has_chat_template and not arguments.raw:
        chat = Chat(generator, arguments.system)
    elif arguments.system is not None:
        raise Error("--system needs a chat template")

    def ask(text: str) -> Stream:
        return (chat or generator).stream(text, **options)

    if arguments.prompt is None:
        return _answer_lines(ask)
    _print_answer(ask(arguments.prompt))
    return 0


def run(words: Sequence[str]) -> int:
    """Returns the exit status."""
    arguments = _make_parser().parse_intermixed_args(words)
    for file in (sys.stdin, sys.stdout):
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors="replace")
    try:
        return _chat(arguments)
    except Error as error:
        _tell_error(error)
        return 1
    except BrokenPipeError:
        # Python flushes again when it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
