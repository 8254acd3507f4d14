# RUN: %python %s %t
"""Compiled code comes from Weft's cache, or from an EPContext model."""

import os
import shutil

import numpy as np
import onnx
import onnx.parser

from support.check_model import save_model
from support.provider import Session
from support.runner import run_tests
from support.text_model import assert_raises

X = {"x": np.random.default_rng(0).standard_normal((3, 2, 2), np.float32)}


def build(weight=2.0):
    """Two groups, with Det between them."""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
    g (float[n, 2, 2] x) => (float[n] y) <float w = {{{weight}}}> {{
      a = Mul(x, w)
      d = Det(a)
      y = Tanh(d)
    }}""")


def test_cache(folder):
    shared = os.environ["WEFT_CACHE_DIR"]
    os.environ["WEFT_CACHE_DIR"] = str(folder / "cache")
    try:
        for weight, flags, hits in (
            (2.0, {}, 0),
            (2.0, {}, 2),
            (3.0, {}, 1),
            (2.0, {"weight_storage": "f32"}, 0),
        ):
            session = Session(build(weight), flags)
            assert session.log.count("compiled before") == hits, session.log
            session.check(build(weight), X)
    finally:
        os.environ["WEFT_CACHE_DIR"] = shared
    assert len(list(folder.glob("cache/*.so"))) == 5
    shutil.rmtree(folder / "cache")
    session.check(build(), X)


def write_context(folder, embedded):
    config = {"ep.context_enable": "1", "ep.context_embed_mode": str(int(embedded))}
    source = save_model(build(), folder / "made")
    Session(source, config=config).check(source, X)
    source.unlink()
    return (folder / "made").rename(folder / "moved") / "model_ctx.onnx"


def check_context(model, **options):
    session = Session(model, **options)
    assert session.log == "", "something was compiled"
    session.check(build(), X)


def change_code(path, change):
    model = onnx.load(path)
    for attribute in (x for node in model.graph.node for x in node.attribute):
        if attribute.name == "ep_cache_context":
            attribute.s = change(attribute.s)
    onnx.save(model, path)


def test_embedded_context(folder):
    path = write_context(folder, embedded=True)
    assert list(path.parent.iterdir()) == [path]
    types = [node.op_type for node in onnx.load(path).graph.node]
    assert sorted(types) == ["Det", "EPContext", "EPContext"]
    check_context(path)
    check_context(onnx.load(path))
    change_code(path, lambda code: code[: len(code) // 2])
    assert_raises(Exception, "cut short", Session, path)


def test_context_of_an_input_with_a_default(folder):
    model = build()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, []))
    Session(save_model(model, folder), config={"ep.context_enable": "1"})
    check_context(folder / "model_ctx.onnx")


def test_context_beside_the_model(folder):
    path = write_context(folder, embedded=False)
    library, _ = path.parent.glob("model*.weft-*.so")
    check_context(path)
    check_context(onnx.load(path), config={"ep.context_file_path": str(path)})
    assert_raises(Exception, "ep.context_file_path", Session, onnx.load(path))

    code = library.read_bytes()
    library.unlink()
    assert_raises(Exception, "does not exist", Session, path)
    library.write_bytes(code[: len(code) // 2])
    assert_raises(Exception, "cut short", Session, path)
    library.write_bytes(bytes(len(code)))
    assert_raises(Exception, "cannot be loaded", Session, path)


def test_context_outside_the_folder(folder):
    path = write_context(folder, embedded=False)
    inner = path.parent / "inner" / path.name
    inner.parent.mkdir()
    for prefix in (b"../", b"a/../../", bytes(path.parent) + b"/"):
        shutil.copy(path, inner)
        change_code(inner, lambda name, prefix=prefix: prefix + name)
        assert_raises(Exception, "outside the model's folder", Session, inner)


run_tests(globals())
