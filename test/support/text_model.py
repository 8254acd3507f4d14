"""A tiny language model's folder, and what ONNX Runtime generates with it.

Its tokens are the 256 bytes and three special ones, so that tests can tokenize
without a tokenizer.
"""

import functools
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from support.decoder import Decoder
from support.reference import Reference
from support.tensors import Array

BOS, EOS, TURN = 256, 257, 258
SPECIAL = {"<s>": BOS, "</s>": EOS, "<turn>": TURN}
CONTEXT = 96
DECODER = Decoder(vocabulary=259, layer_count=1, tied_head=False)
MODEL = DECODER.model()
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "<turn>{{ m.role[0] }}:{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<turn>a:{% endif %}"
)


def make_tokenizer() -> Any:
    # GPT-2's alphabet: the bytes that do not print are renumbered from 256.
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocabulary = {chr(byte): byte for byte in shown}
    vocabulary |= {chr(256 + i): byte for i, byte in enumerate(hidden)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(SPECIAL))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    # Published files have such leftovers.
    tokenizer.enable_truncation(4)
    return tokenizer


def write_folder(folder: Path, changes: dict[str, Any] | None = None) -> Path:
    """As optimum writes it. `changes` replace files, and None leaves one out."""
    files = {
        "model.onnx": MODEL,
        "config.json": {"max_position_embeddings": CONTEXT},
        "generation_config.json": {"eos_token_id": EOS},
        "tokenizer.json": make_tokenizer().to_str(),
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": {"content": "</s>"}},
        "chat_template.jinja": TEMPLATE,
    }
    for name, contents in (files | (changes or {})).items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            file.unlink(missing_ok=True)
        elif isinstance(contents, onnx.ModelProto):
            onnx.save(contents, file)
        else:
            text = contents if isinstance(contents, str) else json.dumps(contents)
            file.write_text(text, encoding="utf-8")
    return folder


def encode(text: str) -> list[int]:
    parts = re.split(f"({'|'.join(SPECIAL)})", text)
    return [t for x in parts for t in ([SPECIAL[x]] if x in SPECIAL else x.encode())]


def decode(tokens: Sequence[int]) -> str:
    """Without special tokens, or the bytes at the end that are no character."""
    text = bytes(token for token in tokens if token < 256).decode(errors="replace")
    return text.rstrip("\ufffd")


def encode_turns(*turns: str, system: str | None = None) -> list[int]:
    """What TEMPLATE makes of a user's and an assistant's turns, alternating."""
    text = "" if system is None else f"<turn>s:{system}</s>"
    text += "".join(f"<turn>{'ua'[i % 2]}:{x}</s>" for i, x in enumerate(turns))
    return encode(f"<s>{text}<turn>a:")


@functools.cache
def _get_reference() -> Reference:
    return Reference(MODEL)


def compute_logits(tokens: Sequence[int]) -> Array:
    """For the next token, from the whole sequence and no cache."""
    inputs = DECODER.inputs(len(tokens)) | {"input_ids": np.array([tokens])}
    return np.array(_get_reference().run(inputs)["logits"][0, -1], np.float64)


def continue_greedily(
    prompt: Sequence[int],
    count: int,
    stop: Sequence[int] = (EOS,),
    penalty: float = 1,
    predict: Callable[[Sequence[int]], Array] = compute_logits,
) -> list[int]:
    new: list[int] = []
    while len(new) < count and not (new and new[-1] in stop):
        logits, seen = predict([*prompt, *new]), list({*prompt, *new})
        logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        new.append(int(logits.argmax()))
    return new


def assert_raises(
    kind: type[Exception],
    phrase: str,
    call: Callable[..., Any],
    /,
    *args: Any,
    **kw: Any,
) -> None:
    try:
        call(*args, **kw)
    except kind as error:
        assert phrase in str(error), error
    else:
        raise AssertionError(f"no error said {phrase!r}")
