# RUN: %python %s %t
"""Two of XLA's devices run a decoder's shards, and give ONNX Runtime's values."""

import re

import numpy as np

from support import gpt2
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.contrib import contrib_op
from support.decoder import Decoder
from support.graph import Graph
from support.quantization import with_rounded_weights
from support.rank_files import write_ranks
from support.reference import Reference
from support.runner import run_tests
from support.tools import compile_model
from support.xla import XlaModel, parsed, read_weights

FLAGS = ("--tensor-parallel=2", "--emit=stablehlo")
# A key head is repeated, and the vocabulary and the MLP are padded.
DECODER = Decoder(heads=6, kv_heads=3, mlp_width=51, layer_count=1)
INPUTS = DECODER.inputs(length=5, past=3, left_padding=(2, 0))


def check_replicas(program, source):
    first, second = XlaModel(program).run_all(INPUTS)
    assert_same(first, Reference(source).run(INPUTS), MODEL_TOLERANCE)
    assert_same(second, first, 0)


def test_weights_as_arguments(folder):
    source = save_model(DECODER.model(), folder)
    program = compile_model(source, folder / "out.mlir", *FLAGS)
    stacks = read_weights(program)
    for rank, path in enumerate(write_ranks(source, 2, ".mlir", *FLAGS)):
        for name, part in read_weights(path).items():
            whole, is_cut, _ = name.partition(".shard")
            stored = stacks[f"{whole}.ranks"][rank] if is_cut else stacks[whole]
            np.testing.assert_array_equal(stored, part)
    check_replicas(program, source)


def test_a_packed_weight_has_several_stacks(folder):
    source = save_model(gpt2.build(), folder)
    inputs, *_ = gpt2.data_sets().values()
    actual = XlaModel(compile_model(source, folder / "out.mlir", *FLAGS)).run(inputs)
    assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_quantised_stacks(folder):
    source = save_model(Decoder(heads=6, kv_heads=3, layer_count=1).model(), folder)
    flags = ("--quantize=int4", "--quantize-activations=float")
    program = compile_model(source, folder / "out.mlir", *FLAGS, *flags)
    codes = [w for w in read_weights(program).values() if w.dtype.itemsize == 1]
    assert [len(stack) for stack in codes] == [2] * 8
    check_replicas(program, with_rounded_weights(source, "int4"))


def test_weights_of_matmul_nbits(folder):
    g, random = Graph(), np.random.default_rng(0)
    x = g.input("x", ["rows", 64])
    for k, n in ((64, 128), (128, 64)):
        codes = g.constant(random.integers(256, size=(n, k // 32, 16), dtype=np.uint8))
        scales = g.constant(random.uniform(0, 0.05, n * k // 32).astype(np.float32))
        form = {"K": k, "N": n, "bits": 4, "block_size": 32}
        x = g.op("Tanh", contrib_op(g, "MatMulNBits", x, codes, scales, **form))
    g.output(x, "y", ["rows", 64])
    source = save_model(g.model(), folder)
    for path in write_ranks(source, 2, ".mlir", *FLAGS):
        codes = [w.size for w in read_weights(path).values() if w.dtype == np.uint8]
        assert codes == [64 * 64 // 2] * 2
    inputs = {"x": random.normal(size=(3, 64)).astype(np.float32)}
    actual = XlaModel(compile_model(source, folder / "out.mlir", *FLAGS)).run(inputs)
    assert_same(actual, Reference(source).run(inputs), MODEL_TOLERANCE)


def test_inline_weights(folder):
    source = save_model(DECODER.model(), folder)
    program = compile_model(source, folder / "out.mlir", *FLAGS, "--weights=inline")
    check_replicas(program, source)


def join_ranks(files):
    """XLA gives all replicas one program, so this calls the replica's own `main`."""
    functions = []
    for rank, path in enumerate(files):
        with parsed(path.read_text()) as module:
            text = "\n".join(str(function) for function in module.body)
            (main,) = (op for op in module.body if op.name.value == "main")
            header, signature = str(main).split("\n")[0], str(main.type)
            arguments = ", ".join(f"%arg{i}" for i in range(len(main.type.inputs)))
            count = len(main.type.results)
        functions.append(
            re.sub(r"(func |call |= )(private )?@", rf"\1\2@r{rank}.", text)
        )
    types = signature.split("-> ")[1].strip("()")
    results = ", ".join(f"%r#{i}" for i in range(count))
    branches = ", ".join(
        f"""{{
          %r:{count} = func.call @r{rank}.main({arguments}) : {signature}
          stablehlo.return {results} : {types}
        }}"""
        for rank in range(len(files))
    )
    return f"""module attributes {{mhlo.num_replicas = {len(files)} : i32}} {{
      {header}
        %id = stablehlo.replica_id : tensor<ui32>
        %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
        %r:{count} = "stablehlo.case"(%rank) ({branches}) : (tensor<i32>) -> ({types})
        return {results} : {types}
      }}
      {" ".join(functions).replace("func @", "func private @")}
    }}"""


def test_a_file_for_each_rank(folder):
    source = save_model(DECODER.model(), folder)
    sizes = (f"--dim={size}" for size in ("batch=2", "length=5", "past=3", "total=8"))
    files = write_ranks(source, 2, ".mlir", *FLAGS, "--weights=inline", *sizes)
    program = folder / "joined.mlir"
    program.write_text(join_ranks(files))
    check_replicas(program, source)


run_tests(globals())
