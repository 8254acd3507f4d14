"""Chat with SmolLM2-135M: the Hugging Face tokenizer around `weft-run --generate`.

Each line of standard input is a question. Ctrl-D ends the chat.

utils/python.sh examples/real_models/chat.py
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from examples.real_models import models
from examples.script import make_parser, positive, run_main
from support.tools import ToolError, compile_model

END_OF_TURN = "<|im_end|>"


def generate(weft: subprocess.Popen[str], prompt: list[int]) -> Iterator[int]:
    """Sends a line of ids, and yields those of the answering line as they come."""
    assert weft.stdin and weft.stdout
    print(*prompt, file=weft.stdin, flush=True)
    digits = ""
    while character := weft.stdout.read(1):
        if character.isdigit():
            digits += character
        elif not digits:
            break
        else:
            yield int(digits)
            digits = ""
            if character == "\n":
                return
    raise ToolError("weft-run gave no whole answer")


def questions() -> Iterator[str]:
    while True:
        try:
            question = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if question:
            yield question


def chat(weft: subprocess.Popen[str], tokenizer: Any, room: int) -> None:
    """Every prompt is the whole chat; weft-run reads only what its cache lacks."""
    ending = tokenizer.encode(f"{END_OF_TURN}\n").ids
    turns: list[list[int]] = []
    for question in questions():
        turn = tokenizer.encode(models.chat_turn(question)).ids
        if len(turn) > room:
            print(f"That is {len(turn)} tokens, and only {room} fit.", file=sys.stderr)
            continue
        turns.append(turn)
        while sum(map(len, turns)) > room:
            del turns[0]

        # A character's bytes can be spread over several tokens.
        text = models.require("tokenizers.decoders").DecodeStream()
        for token in generate(weft, list(chain(*turns))):
            if token != ending[0]:
                turn.append(token)
                print(text.step(tokenizer, token) or "", end="", flush=True)
        turn += ending
        print(flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--tokens", type=positive, default=256, help="the longest answer")
    add("--context", type=positive, default=2048, help="the cache's positions")
    add("--temperature", type=float, default=0, help="0 takes the likeliest token")
    add("--top-k", type=positive, default=40)
    add("--seed", type=int, default=0)
    add("--folder", type=Path, default=Path("build/chat"))
    args = parser.parse_args()
    if args.tokens >= args.context:
        parser.error("--context must be larger than --tokens")
    return args


def main() -> None:
    args = parse_arguments()
    export = models.smollm2_folder(args.export_python)
    tokenizer = models.load_tokenizer(export / "tokenizer.json")
    args.folder.mkdir(parents=True, exist_ok=True)
    flags = (f"--kv-cache={args.context}", "--logits=last")
    library = compile_model(export / "model.onnx", args.folder / "model.so", *flags)

    command = [
        *("weft-run", str(library), "--prompt=-", f"--generate={args.tokens}"),
        f"--stop={tokenizer.token_to_id(END_OF_TURN)}",
        f"--temperature={args.temperature}",
        f"--top-k={args.top_k}",
        f"--seed={args.seed}",
    ]
    # In a file, its speeds do not land in the middle of the text.
    log = args.folder / "weft-run.log"
    print(f"Ready. Tokens per second are written to {log}.", file=sys.stderr)
    pipe = subprocess.PIPE
    try:
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, text=True
            ) as weft,
        ):
            chat(weft, tokenizer, args.context - args.tokens)
    except (BrokenPipeError, ToolError) as error:
        sys.exit(f"{log.read_text()}{error}")
    if weft.returncode:
        sys.exit(log.read_text())


if __name__ == "__main__":
    run_main(main)
