# RUN: %python %s %t
# REQUIRES: aarch64-emulator
"""The kernels give the right values on AArch64, with its dot products and without."""

from functools import partial
from itertools import product

from support.aarch64 import build_runtime, emulate
from support.kernel_suite import (
    check_convolutions,
    check_decoders,
    check_long_attention,
    check_products,
)
from support.quantization import SCHEMES
from support.quantized_layers import SHAPES, Layers
from support.runner import run_tests

OLD, NEW = "cortex-a53", "neoverse-n1"


def test_kernels(folder):
    runtime = build_runtime(folder)
    check_convolutions(partial(emulate, runtime, NEW), folder)
    check_decoders(partial(emulate, runtime, NEW), folder)
    check_long_attention(partial(emulate, runtime, NEW), folder)
    check_products(partial(emulate, runtime, OLD), folder)
    for scheme, cpu in product(SCHEMES, (OLD, NEW)):
        layers = Layers(folder, scheme, shapes=SHAPES[1:3])
        with emulate(runtime, cpu, layers.source, *layers.flags) as run:
            layers.check_all(run, cpu, is_narrow=scheme != "fp8")


run_tests(globals())
