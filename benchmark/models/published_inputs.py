"""Inputs for the published files. Each function takes the path of its model.

Text is from Tom Sawyer. Pictures, sound and Kokoro's voice are made up from a seed.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmark.engines.ort_engine import open_session
from examples.real_models.models import TOM_SAWYER, load_tokenizer, read_tokens
from support.reference import run_session
from support.tensors import Array, Tensors

BATCH, LONGEST = 8, 128
CACHED, DECODED = 128, 16
# SmolLM2's, which the builder leaves open in the shapes of the cache.
HEAD_SIZE = 64
SAMPLE_RATE = 16000
QUESTION = "What did Aunt Polly ask Tom at supper?"
# Whisper's <|startoftranscript|><|en|><|transcribe|><|notimestamps|>.
TRANSCRIBE = [50258, 50259, 50359, 50363]
# "The old house at the end of the street is wonderful.", in phonetic letters.
PHONEMES = "ðɪ ˈoʊld hˈaʊs æt ðɪ ˈɛnd ʌvðə stɹˈiːt ɪz wˈʌndɚfəl."  # noqa: RUF001


def _paragraphs() -> list[str]:
    paragraphs = (x.split() for x in TOM_SAWYER.read_text().split("\n\n"))
    return [" ".join(words) for words in paragraphs if len(words) >= 30]


def _encode(model: Path, texts: Sequence[str | tuple[str, str]]) -> Tensors:
    """A batch that is padded to its longest row."""
    tokenizer = load_tokenizer(model.with_name("tokenizer.json"))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def passages(model: Path) -> Tensors:
    return _encode(model, _paragraphs()[:BATCH])


def question_and_passages(model: Path) -> Tensors:
    return _encode(model, [(QUESTION, text) for text in _paragraphs()[:BATCH]])


def translation(model: Path) -> Tensors:
    text = " ".join(_paragraphs()[:BATCH])
    inputs = _encode(model, [f"Translate to German: {text}"])
    del inputs["token_type_ids"]
    return inputs


def _step(model: Path, prompt: Sequence[int], past: int, context: Tensors) -> Tensors:
    """Decodes greedily, up to the inputs of the step that has `past` tokens cached."""
    session = open_session(model, 1)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    cache: Tensors = {}
    for name, shape in shapes.items():
        if name.startswith("past_key_values"):
            size = shape[3] if isinstance(shape[3], int) else HEAD_SIZE
            cache[name] = np.zeros((1, shape[1], 0, size), np.float32)

    tokens, cached = list(prompt), 0
    while True:
        total = cached + len(tokens)
        offered = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(cached, total, dtype=np.int64)[None],
            "cache_position": np.arange(cached, total, dtype=np.int64),
            "use_cache_branch": np.array([cached > 0]),
            **context,
            **cache,
        }
        inputs = {name: offered[name] for name in shapes}
        if cached >= past:
            return inputs
        outputs = run_session(session, inputs)
        for name in cache:
            # Only the first step gives the keys and values of the encoder's states.
            if not cached or ".encoder." not in name:
                cache[name] = outputs[name.replace("past_key_values", "present")]
        tokens, cached = [int(outputs["logits"][0, -1].argmax())], total


def _encoded(decoder: Path, inputs: Tensors) -> Tensors:
    encoder = open_session(decoder.with_name("encoder_model.onnx"), 1)
    return {"encoder_hidden_states": encoder.run(None, inputs)[0]}


def text_step(model: Path) -> Tensors:
    return _step(model, read_tokens(model)[:CACHED].tolist(), CACHED, {})


def translation_step(model: Path) -> Tensors:
    source = translation(model)
    context = _encoded(model, source)
    context["encoder_attention_mask"] = source["attention_mask"]
    return _step(model, [0], DECODED, context)


def transcription_step(model: Path) -> Tensors:
    return _step(model, TRANSCRIBE, DECODED, _encoded(model, spectrogram(model)))


def _pink_noise(*shape: int) -> Array:
    """Planes whose amplitude falls with frequency, as a photograph's does."""
    noise = np.random.default_rng(0).standard_normal(shape)
    rows, columns = np.fft.fftfreq(shape[-2]), np.fft.rfftfreq(shape[-1])
    frequency = np.maximum(np.hypot(rows[:, None], columns), 1 / max(shape))
    planes = np.fft.irfft2(np.fft.rfft2(noise) / frequency, shape[-2:])
    return np.asarray((planes - planes.mean()) / planes.std(), np.float32)


def picture(_: Path, height: int, width: int) -> Tensors:
    return {"pixel_values": _pink_noise(1, 3, height, width).clip(-2.1, 2.6)}


def spectrogram(_: Path) -> Tensors:
    """30 seconds, in the range of Whisper's logarithmic mel bands."""
    return {"input_features": (0.4 * _pink_noise(1, 80, 3000)).clip(-0.7, 1.3)}


def sound(_: Path) -> Tensors:
    """Five seconds of a hum with a wavering pitch, in four syllables a second."""
    time = np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(3 * time)) / SAMPLE_RATE
    hum = sum(np.sin(n * phase) / n for n in range(1, 20))
    hiss = np.random.default_rng(0).normal(0, 0.02, time.shape)
    wave = hum * np.sin(4 * np.pi * time) ** 2 + hiss
    return {"input_values": np.array([(wave - wave.mean()) / wave.std()], np.float32)}


def piper_sentence(model: Path) -> Tensors:
    (config,) = model.parent.glob("*.onnx.json")
    table = json.loads(config.read_text())["phoneme_id_map"]
    letters = "_".join(f"^{PHONEMES}$")
    ids = [number for letter in letters for number in table[letter]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        # With both scales of noise at 0, the output does not depend on chance.
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_sentence(model: Path) -> Tensors:
    tokenizer = json.loads(model.with_name("tokenizer.json").read_text())
    ids = [tokenizer["model"]["vocab"][letter] for letter in f"${PHONEMES}$"]
    # Most made-up voices drive the vocoder far past full scale. This seed's does not.
    style = np.random.default_rng(16).normal(0, 0.15, (1, 256))
    return {
        "input_ids": np.array([ids], np.int64),
        "style": style.astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
