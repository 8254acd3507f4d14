"""Reads what generation needs from a model's configuration files."""

import logging
from typing import Any

from weft._text.folder import ModelFolder, look_up
from weft._text.options import Sampling, is_integer, is_valid, read_sampling
from weft._tools import Error

# Models claim contexts whose caches would take tens of gigabytes.
_LARGEST_DEFAULT_CACHE = 4096
_CACHE_FOR_UNKNOWN_CONTEXT = 2048
_CONTEXT_NAMES = (
    "context_length",
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_sequence_length",
    "seq_length",
)
_SETTINGS = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty")
# What would change transformers' tokens, with the value at which it does not.
_UNSUPPORTED = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "typical_p": 1,
}
_logger = logging.getLogger("weft")


class Config:
    def __init__(self, folder: ModelFolder) -> None:
        self._name = folder.name
        model = folder.read_json("config.json")
        genai = folder.read_json("genai_config.json")
        generation = folder.read_json("generation_config.json")
        if model.get("is_encoder_decoder") or look_up(genai, "model", "encoder"):
            raise Error(
                f"{folder.name} is an encoder-decoder model, and text is generated "
                "only with decoders; weft-run --generate takes an encoder's output"
            )
        self._sections = [
            generation,
            genai.get("model"),
            model,
            model.get("text_config"),
        ]
        # transformers takes all of its defaults from one file.
        search = genai.get("search")
        self._defaults = generation or (search if isinstance(search, dict) else model)

    def _find(self, *names: str) -> Any:
        values = (look_up(section, x) for section in self._sections for x in names)
        return next((value for value in values if value is not None), None)

    def choose_cache_size(self) -> int:
        context = self._find(*_CONTEXT_NAMES)
        if not is_integer(context, 1):
            return _CACHE_FOR_UNKNOWN_CONTEXT
        return min(int(context), _LARGEST_DEFAULT_CACHE)

    def read_defaults(self, tokenizer_eos: int | None) -> Sampling:
        for name, neutral in _UNSUPPORTED.items():
            if self._defaults.get(name) not in (None, neutral):
                _logger.warning(
                    "warning: %s sets %s, which is ignored", self._name, name
                )

        settings = {name: self._defaults.get(name) for name in _SETTINGS}
        stop = self._find("eos_token_id")
        stop = tokenizer_eos if stop is None else stop
        settings["stop_tokens"] = [stop] if isinstance(stop, int) else stop
        samples = bool(self._defaults.get("do_sample"))
        # Greedy models often fill these with values that mean "none".
        for name in () if samples else ("temperature", "top_k", "top_p"):
            if not is_valid(name, settings[name]):
                del settings[name]
        try:
            checked = read_sampling(settings)
        except Error as error:
            raise Error(f"in the configuration of {self._name}, {error}") from None
        return Sampling(do_sample=samples, **checked)
