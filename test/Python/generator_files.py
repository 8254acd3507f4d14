# RUN: %python %s %t
"""weft.Generator reads a model's folder as transformers does."""

import json
import time
import unittest

from tokenizers import Tokenizer, decoders, models

import weft
from support.runner import run_tests
from support.text_model import (
    CONTEXT,
    MODEL,
    assert_raises,
    continue_greedily,
    decode,
    encode,
    encode_turns,
    write_folder,
)

GREEDY = continue_greedily(encode_turns("Hi"), 8, stop=[])
NO_JINJA = {"chat_template.jinja": None}


def load(folder, changes, **keywords):
    return weft.Generator(write_folder(folder, changes), threads=1, **keywords)


def cut_after(token):
    return GREEDY[: GREEDY.index(token) + 1]


def test_where_templates_are(folder):
    named = [{"name": x, "template": x} for x in ("tool_use", "default")]
    in_config = {"tokenizer_config.json": {"chat_template": "config"}}
    in_json = {"chat_template.json": {"chat_template": "json"}}
    tool_file = {"additional_chat_templates/tool_use.jinja": "tools"}
    for number, (changes, plain, with_tools) in enumerate(
        [
            (in_config | {"chat_template.jinja": "file"} | tool_file, "file", "tools"),
            (in_config | in_json | NO_JINJA, "config", "config"),
            (in_json | NO_JINJA, "json", "json"),
            (
                {"tokenizer_config.json": {"chat_template": named}} | NO_JINJA,
                "default",
                "tool_use",
            ),
            (NO_JINJA, "<s>Hi", "<s>Hi"),
        ]
    ):
        generator = load(folder / str(number), changes)
        assert generator.tokenize("Hi") == encode(plain)
        assert generator.tokenize("Hi", tools=[]) == encode(with_tools)
    assert_raises(weft.Error, "no chat template", weft.Chat, generator)
    assert_raises(weft.Error, "no chat template", generator.stream, [{"role": "user"}])


def test_what_templates_may_use(folder):
    template = """\
{% for message in messages %}
  {% if message.content == "bad" %}{{ raise_exception("no bad words") }}{% endif %}
  {% if message.content == "edit" %}{{ messages.pop() }}{% endif %}
  {% if message.content == "inspect" %}{{ message.__class__.__name__ }}{% endif %}
  {% if not loop.first %}{% break %}{% endif %}
  {% generation %}{{ message.content }}{% endgeneration %}
{% endfor %}
{{ tools | tojson }} {{ mood }} {{ pad_token }} {{ strftime_now("%Y") }}
"""
    changes = {
        "chat_template.jinja": template,
        "special_tokens_map.json": {"pad_token": {"content": "<turn>"}},
    }
    generator = load(folder, changes)
    messages = [{"role": "user", "content": x} for x in ("one", "two")]
    options = {"tools": [{"z": "<é>", "a": 1}], "template_variables": {"mood": "calm"}}
    expected = f'one[{{"z": "<é>", "a": 1}}] calm <turn> {time.strftime("%Y")}'
    assert generator.tokenize(messages, **options) == encode(expected)
    assert_raises(weft.Error, "no bad words", generator.tokenize, "bad")
    for text in ("edit", "inspect"):
        assert_raises(weft.Error, "unsafe", generator.tokenize, text)
    assert_raises(TypeError, "JSON", generator.tokenize, "a", tools=[{"a": folder}])


def test_tokens_that_only_the_config_lists(folder):
    config = {"added_tokens_decoder": {"259": {"content": "<new>", "special": True}}}
    generator = load(folder, {"tokenizer_config.json": config})
    assert generator.tokenize("a<new>", raw=True) == [*encode("<s>a"), 259]


def test_stop_tokens_and_sampling_defaults(folder):
    generation, genai = "generation_config.json", "genai_config.json"
    config = {"max_position_embeddings": CONTEXT, "eos_token_id": GREEDY[1]}
    builder = {
        "model": {"context_length": CONTEXT, "eos_token_id": [999, GREEDY[3]]},
        "search": {"do_sample": False, "temperature": 5.0},
    }
    for changes, expected in [
        ({generation: {"eos_token_id": [GREEDY[5]]}}, cut_after(GREEDY[5])),
        ({generation: None}, cut_after(GREEDY[1])),
        ({generation: {"top_p": 0.0, "top_k": -1}}, cut_after(GREEDY[1])),
        ({generation: None, "config.json": None, genai: builder}, cut_after(GREEDY[3])),
        ({generation: {"eos_token_id": [], "max_new_tokens": 4}}, GREEDY[:4]),
    ]:
        generator = load(folder, {"config.json": config, genai: None} | changes)
        assert generator.capacity == CONTEXT
        assert generator.generate("Hi").tokens == expected

    defaults = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 3}
    with unittest.TestCase().assertLogs("weft", "WARNING") as logs:
        generator = load(folder, {generation: defaults | {"num_beams": 4}})
    assert "num_beams" in logs.output[0]
    greedy = continue_greedily(encode_turns("Hi"), 30, penalty=3)
    assert generator.generate("Hi", max_new_tokens=30, seed=0).tokens != greedy
    assert generator.generate("Hi", max_new_tokens=30, top_k=1).tokens == greedy


def test_the_default_cache_is_bounded(folder):
    config = {"text_config": {"max_position_embeddings": 2**20}}
    assert load(folder, {"config.json": config}).capacity == 4096


def test_which_file_is_the_model(folder):
    genai = {"model": {"decoder": {"filename": "named.onnx"}}}
    write_folder(folder / "a", {"model.onnx": None, "onnx/model.onnx": MODEL})
    write_folder(folder / "b", {"model.onnx": "", "named.onnx": MODEL})
    (folder / "b/genai_config.json").write_text(json.dumps(genai))
    for model, file in [
        ("a", None),
        ("a/onnx/model.onnx", None),
        ("b", None),
        (".", "b/named.onnx"),
    ]:
        generator = weft.Generator(folder / model, file=file, threads=1)
        assert generator.generate("Hi", max_new_tokens=8).text == decode(GREEDY)


def test_spaces_and_characters_in_bytes(folder):
    """As in SentencePiece, whose decoder drops the first space."""
    vocabulary = {f"▁{number}": number for number in range(259)}
    tokens = list(dict.fromkeys(continue_greedily([7], 6, stop=[])))
    assert len(tokens) == 6 and 7 not in tokens
    for token, byte in zip(tokens[1:4], "€".encode(), strict=True):
        vocabulary[f"<0x{byte:X}>"] = vocabulary.pop(f"▁{token}")
    vocabulary["<0xF0>"] = vocabulary.pop(f"▁{tokens[5]}")
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "▁0"))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    changes = {
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": None,
        "chat_template.jinja": "▁7",
    }
    generator = load(folder, changes)
    pieces = [f"{tokens[0]}", "€", f" {tokens[4]}"]
    assert list(generator.stream("", max_new_tokens=6)) == pieces
    continued = generator.generate("▁7", raw=True, max_new_tokens=6)
    assert continued.text == " " + "".join(pieces)
    assert_raises(weft.Error, "empty", generator.generate, "", raw=True)


def test_bad_folders(folder):
    outside = {"model": {"decoder": {"filename": "../model.onnx"}}}
    for number, (phrase, changes) in enumerate(
        [
            ("encoder-decoder", {"config.json": {"is_encoder_decoder": True}}),
            ("no tokenizer.json", {"tokenizer.json": None}),
            ("tokenizer.json cannot be read", {"tokenizer.json": "{}"}),
            ("config.json is not valid JSON", {"config.json": "{"}),
            ("does not hold a JSON object", {"generation_config.json": []}),
            (
                "top_p must be",
                {"generation_config.json": {"do_sample": True, "top_p": 7}},
            ),
            (
                "is not text",
                {"tokenizer_config.json": {"chat_template": [1]}} | NO_JINJA,
            ),
            ("no model.onnx; export", {"model.onnx": None}),
            ("as the file: onnx/q4.onnx", {"model.onnx": None, "onnx/q4.onnx": MODEL}),
            ("outside its folder", {"genai_config.json": outside}),
            ("model.onnx", {"model.onnx": "no model"}),
        ]
    ):
        assert_raises(weft.Error, phrase, load, folder / str(number), changes)
    assert_raises(weft.Error, "does not exist", weft.Generator, folder / "absent")
    assert_raises(weft.Error, "no revisions", load, folder, {}, revision="main")
    assert_raises(weft.Error, "int3", load, folder, {}, quantize="int3")
    assert_raises(TypeError, "mean 'quantize'", load, folder, {}, quantise="int8")
    broken = load(folder, {"chat_template.jinja": "{% if %}"})
    assert_raises(weft.Error, "the chat template failed", broken.generate, "Hi")


run_tests(globals())
