# REQUIRES: older-onnxruntime
# RUN: %python %s %t
"""An older ONNX Runtime loads the output for it, and gives the source's values."""

from support.runner import run_tests
from support.runtimes import older_release, run_in_older_onnxruntime
from support.zoo import check_quantized, check_zoo

TARGET = f"--onnx-target=ort-{older_release()}"


def test_zoo(folder):
    check_zoo(run_in_older_onnxruntime, folder, TARGET)


def test_int8(folder):
    check_quantized(run_in_older_onnxruntime, folder, "int8", TARGET)


def test_int4(folder):
    check_quantized(run_in_older_onnxruntime, folder, "int4", TARGET)


def test_fp8(folder):
    check_quantized(run_in_older_onnxruntime, folder, "fp8", TARGET)


def test_ternary(folder):
    check_quantized(run_in_older_onnxruntime, folder, "ternary", TARGET)


run_tests(globals())
