# RUN: %python %s %t
"""--keep-wide, and what --verify and ONNX output say under --autocast."""

import numpy as np

from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.onnx_output import write_onnx
from support.precision import result_types
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_tool

MODEL = Decoder(layer_count=1).model()


def wide_ops(source, *patterns):
    """The products that stay f32, by kind, and linears by their module's name."""
    flags = (f"--keep-wide={pattern}" for pattern in patterns)
    mlir = compile_model(source, source.with_name("out.mlir"), "--autocast=f16", *flags)
    ir = mlir.read_text()
    return {
        node.split(".")[-2] if op == "linear" else op
        for op in ("linear", "attention", "lm_head", "embedding")
        for node, element in result_types(ir, op).items()
        if element == "f32"
    }


def test_keep_wide_by_node_through_fusion(folder):
    source = save_model(MODEL, folder)
    assert wide_ops(source) == set()
    assert wide_ops(source, r"mlp\.down\.MatMul$") == {"down"}
    assert wide_ops(source, "Softmax") == {"attention"}
    assert wide_ops(source, r"\.(q|up)\.", "lm_head.MatMul") == {"q", "up", "lm_head"}


def test_keep_wide_by_weight(folder):
    source = save_model(MODEL, folder)
    assert wide_ops(source, r"gate\.weight") == {"gate"}
    assert wide_ops(source, "^embedding$") == {"embedding", "lm_head"}


def test_keep_wide_by_module_path(folder):
    model = Decoder(layer_count=1).model()
    for node in model.graph.node:
        if node.name.endswith("up.MatMul"):
            scopes = ["", "model", "model.ffn", "model.ffn.up_proj", "linear_5"]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
    source = save_model(model, folder)
    assert wide_ops(source, r"ffn\.up_proj") == {"up"}
    assert wide_ops(source, r"^model\.ffn") == {"up"}


def test_refused_flags(folder):
    command = ["opt-tool", save_model(MODEL, folder), "-o", folder / "out.mlir"]
    for flags, *phrases in (
        (["--autocast=f16", "--keep-wide=mlp", "--keep-wide=mpl"], "'mpl' matches"),
        (["--autocast=f16", "--keep-wide=mlp("], "no regular expression"),
        (["--io-types=narrow"], "--io-types", "--autocast"),
        (["--autocast=f8"], "f8"),
    ):
        assert_refused([*command, *flags], folder, *phrases)


def test_onnx_output_warns_of_bf16(folder):
    source = save_model(MODEL, folder)
    warning = "ONNX Runtime's CPU build cannot run bf16"
    assert warning in write_onnx(source, "--autocast=bf16").summary
    assert warning not in write_onnx(source, "--autocast=f16").summary
    assert warning not in run_tool("opt-tool", source, "--autocast=bf16").stderr


def verify_command(g, folder, **values):
    inputs = {name: np.full((2, 2), each, np.float32) for name, each in values.items()}
    write_inputs(folder / "data", inputs, "npy")
    command = ["opt-tool", save_model(g.model(), folder), "--autocast=f16"]
    return [*command, f"--verify-inputs={folder / 'data'}", "-o", folder / "out.mlir"]


def test_verify_names_the_first_infinity(folder):
    g = Graph()
    x = g.op("MatMul", g.input("x", [2, 2]), np.eye(2, dtype=np.float32) * 1000)
    g.output(g.op("Neg", x), "y", [2, 2])
    g.output(g.op("Tanh", x), "z", [2, 2])
    command = verify_command(g, folder, x=5000)
    phrases = ("y: error", "z: error", "infinity first arises in 'MatMul'")
    assert_refused(command, folder, *phrases)
    run_tool(*command, "--keep-wide=MatMul|Neg")


def test_verify_names_the_first_nan(folder):
    g = Graph()
    x = g.op("MatMul", g.input("x", [2, 2]), np.full((2, 2), 0.5, np.float32))
    root = g.op("Sqrt", g.op("Sub", g.input("limit", [2, 2]), x))
    g.output(g.op("Neg", root), "y", [2, 2])
    # f16 rounds x to 1, which is past the limit.
    command = verify_command(g, folder, x=1 - 2**-12, limit=1 - 2**-13)
    assert_refused(command, folder, "NaN first arises in 'Sqrt'")


run_tests(globals())
