# RUN: %python %s %t
"""What the runtime asks of the driver, as the simulator's trace shows it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import onnx

import weft
from support.check_model import MODEL_TOLERANCE, save_model
from support.compare import assert_same
from support.decoder import Decoder
from support.library import Library, RunError
from support.ranks import check_placed
from support.reference import Reference
from support.refusals import assert_refused
from support.runner import run_tests
from support.tensors import write_inputs
from support.tools import compile_model, run_tool

DECODER = Decoder(layer_count=1)
GENERATE = ("--prompt=1,2,3", "--generate=6")


@contextmanager
def simulating(settings):
    os.environ["WEFT_SIMULATOR"] = settings
    try:
        yield
    finally:
        del os.environ["WEFT_SIMULATOR"]


def build(folder, *flags, decoder=DECODER):
    source = save_model(decoder.model(), folder)
    return compile_model(source, folder / "model.so", "--target=cuda-sim", *flags)


def trace(*command, settings=""):
    with simulating(f"trace=1,{settings}"):
        return re.findall(r"^simulator: (.*)", run_tool(*command).stderr, re.M)


def trace_last_step(folder, layer_count, *flags):
    flags += ("--kv-cache=200", "--logits=last", "--head=argmax")
    library = build(folder, *flags, decoder=Decoder(layer_count=layer_count))
    lines = trace("weft-run", library, *GENERATE)
    assert lines.count("capture") == 1, lines
    waits = [place for place, line in enumerate(lines) if line == "wait"]
    return lines[waits[-2] + 1 : waits[-1]]


def test_a_step_is_one_graph_of_eight_kernels_a_layer(folder):
    for flags in (
        [],
        ["--autocast=bf16", "--narrow-io"],
        ["--autocast=bf16", "--quantize=int4"],
    ):
        counts = []
        for layer_count in (1, 3):
            lines = trace_last_step(folder, layer_count, *flags)
            (graph,) = (x for x in lines if not x.startswith(("upload", "download")))
            counts.append(int(re.fullmatch(r"graph of (\d+) kernel on .*", graph)[1]))
            # The token, and whether an index was out of range.
            downloads = [x.split()[1] for x in lines if x.startswith("download")]
            assert downloads == ["8", "24"], lines
        assert counts[1] - counts[0] <= 2 * 8, (flags, counts)


def test_no_new_shape_compiles_anything(folder):
    # The prompt and each step have a cache of another length.
    lines = trace("weft-run", build(folder, "--kv-cache=200"), *GENERATE)
    assert lines.count("compile") == 1 and lines.count("wait") > 3, lines


def test_many_rows_take_four_products_a_layer(folder):
    write_inputs(folder / "in", DECODER.inputs(length=20), "npy")
    lines = trace("weft-run", build(folder), "--inputs", folder / "in")
    assert sum(line.startswith("product") for line in lines) == 4 + 1


def test_any_order_of_threads_gives_the_same_tokens(folder):
    library = build(folder, "--kv-cache=200", "--autocast=f16", "--narrow-io")
    tokens = set()
    for seed in range(3):
        with simulating(f"seed={seed}"):
            prompt = "--prompt=" + ",".join(map(str, range(70)))
            tokens.add(run_tool("weft-run", library, prompt, "--generate=4").stdout)
    assert len(tokens) == 1


def test_shards_through_nccl(folder):
    steps = [DECODER.inputs(length=1, past=past) for past in (4, 4, 5)]
    with simulating("gpus=3,nccl=1"):
        check_placed(
            DECODER.model(), folder, [*steps, DECODER.inputs(length=300)], shards=3
        )


def test_stages_through_nccl(folder):
    decoder = Decoder(layer_count=3)
    steps = [decoder.inputs(length=4, left_padding=(0,) * rows) for rows in (1, 5)]
    for shards, stages in ((1, 3), (2, 2)):
        (place := folder / str(stages)).mkdir()
        with simulating("gpus=4,nccl=1"):
            check_placed(
                decoder.model(),
                place,
                steps,
                "--target=cuda-sim",
                shards=shards,
                stages=stages,
            )


def test_what_is_missing_is_named(folder):
    command = ["weft-run", build(folder, "--kv-cache=8", "--gpu=sm_90"), *GENERATE]
    for settings, phrase in (
        ("driver=0", "libcuda.so.1"),
        ("driver=11080", "CUDA 12 or later, and this one is for 11.8"),
        ("gpus=0", "no CUDA-capable device"),
        ("sm=86", "sm_90 or later, and GPU 0 is sm_86"),
        ("cublaslt=0", "pip install nvidia-cublas`"),
        ("cublaslt=0,driver=12040", "pip install nvidia-cublas-cu12`"),
        ("memory=2000000", "needs 33.6 MB more, and 1.0 of its 2.0 MB are free"),
    ):
        with simulating(settings):
            assert_refused(command, folder, phrase)


def test_too_little_memory_leaves_the_session_usable(folder):
    with simulating("memory=36000000"), Library(build(folder)) as library:
        try:
            library.run(DECODER.inputs(length=5000))
        except RunError as error:
            assert re.search(r"GPU 0 is out of memory: .* needs [\d.]+ MB", str(error))
        else:
            raise AssertionError("the run did not fail")
        inputs = DECODER.inputs(length=3)
        expected = Reference(DECODER.model()).run(inputs)
        assert_same(library.run(inputs), expected, MODEL_TOLERANCE)


def gathering(weight):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        g (int64[n] i) => (float[n] y) { y = Gather(w, i) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return weft.Session(model, target="cuda-sim")


def test_what_fits_runs_after_any_other_size(folder):
    # The session takes about 1 MB, and each index 12 bytes.
    with simulating("memory=2400000"), gathering(np.float32([5, 7])) as session:
        for count, fits in ((150000, False), (1, True), (100000, True)):
            try:
                (y,) = session.run(None, {"i": np.ones(count, np.int64)})
            except weft.Error as error:
                assert not fits and "out of memory" in str(error), (count, error)
            else:
                assert fits and y.tolist() == [7] * count, count


def test_an_array_does_not_keep_the_weights(folder):
    with simulating("memory=7000000"):
        session = gathering(np.arange(10**6, dtype=np.float32))
        (y,) = session.run(None, {"i": session.to_device("i", [3])})
        session.close()
        # Each library has its own simulated GPU, so only this one can tell.
        assert session._library.allocate(5 * 10**6)
        assert y.numpy().tolist() == [3]


def test_flags_that_do_not_go_with_it(folder):
    command = ["opt-tool", save_model(DECODER.model(), folder), "-o", folder / "m.so"]
    assert_refused([*command, "--target=cuda", "--train"], folder, "--train")
    assert_refused([*command, "--target=cuda", "--gpu=sm_75"], folder, "too old")
    assert_refused([*command, "--gpu=sm_90"], folder, "needs --target=cuda")


def test_the_host_cannot_touch_the_devices_memory(folder):
    script = f"""if True:
        import ctypes
        code = ctypes.CDLL({str(build(folder))!r})
        code.weftCreateSession.restype = code.weftAllocate.restype = ctypes.c_void_p
        session = ctypes.c_void_p(code.weftCreateSession(ctypes.c_int64(1)))
        address = code.weftAllocate(session, ctypes.c_int64(4))
        print("allocated", flush=True)
        ctypes.string_at(address, 4)"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=False
    )
    assert (done.stdout, done.returncode) == (b"allocated\n", -signal.SIGSEGV)


run_tests(globals())
