"""Turns text into tokens, and tokens into whole characters as they come."""

from collections.abc import Sequence
from typing import Any

import tokenizers

from weft._text.folder import ModelFolder, look_up
from weft._tools import Error

# What the bytes of an incomplete character are decoded to.
_REPLACEMENT = "\ufffd"
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def _find_special_tokens(config: dict[str, Any]) -> dict[str, str]:
    """By the names that templates know, such as bos_token."""
    extra = config.get("extra_special_tokens")
    entries = config | extra if isinstance(extra, dict) else config
    texts = {name: look_up(x, "content") or x for name, x in entries.items()}
    return {x: y for x, y in texts.items() if x.endswith("_token") and type(y) is str}


class Tokenizer:
    def __init__(self, folder: ModelFolder) -> None:
        file = folder.find("tokenizer.json")
        if file is None:
            raise Error(
                f"{folder.name} has no tokenizer.json; "
                "transformers' AutoTokenizer writes one in save_pretrained"
            )
        config = folder.read_json("tokenizer_config.json")
        if "added_tokens_decoder" not in config:
            config |= folder.read_json("special_tokens_map.json")
        self.special_tokens = _find_special_tokens(config)
        try:
            self._backend = tokenizers.Tokenizer.from_buffer(file.read_bytes())
            self._add_missing_tokens(config.get("added_tokens_decoder") or {})
        # The package raises plain Exceptions.
        except Exception as error:
            raise Error(f"the tokenizer {file} cannot be read: {error}") from error
        # The file may remember these from training.
        self._backend.no_truncation()
        self._backend.no_padding()

    def _add_missing_tokens(self, listed: dict[str, dict[str, Any]]) -> None:
        """transformers adds those that only tokenizer_config.json has."""
        known = {x.content for x in self._backend.get_added_tokens_decoder().values()}
        wanted = [listed[number] for number in sorted(listed, key=int)]
        wanted += [
            {"content": x, "special": True} for x in self.special_tokens.values()
        ]
        for entry in wanted:
            if entry["content"] not in known:
                known.add(entry["content"])
                flags = {name: entry[name] for name in _TOKEN_FLAGS if name in entry}
                token = tokenizers.AddedToken(entry["content"], **flags)
                self._backend.add_tokens([token])

    def find_eos(self) -> int | None:
        text = self.special_tokens.get("eos_token")
        return self._backend.token_to_id(text) if text else None

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            # For a lone surrogate, this error is clearer than the tokenizer's.
            text.encode()
            encoding = self._backend.encode(text, add_special_tokens=add_special_tokens)
        except Exception as error:
            raise Error(f"the prompt cannot be tokenized: {error}") from error
        return list(encoding.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=True))


class Detokenizer:
    """Decodes each token after the text before it, on which its spaces may depend.

    The package's DecodeStream does too, but it cannot be flushed, and it raises an
    error if a stray byte follows a character that was spelt in bytes.
    """

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._restart(list(context))

    def _restart(self, context: list[int]) -> None:
        self._context, self._context_size = (
            context,
            len(self._tokenizer.decode(context)),
        )
        self._pending: list[int] = []

    def _decode_pending(self) -> str:
        text = self._tokenizer.decode(self._context + self._pending)
        return text[self._context_size :]

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._decode_pending()
        if not text or text.endswith(_REPLACEMENT):
            return ""
        self._restart(self._pending)
        return text

    def finish(self) -> str:
        """What was held back, without a last character that is incomplete."""
        return self._decode_pending().rstrip(_REPLACEMENT)
