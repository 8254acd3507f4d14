# RUN: %python %s %t
"""OpenVINO loads the output that is written for it, and gives the source's values."""

from support.runner import run_tests
from support.runtimes import run_in_openvino
from support.zoo import check_quantized, check_zoo

TARGET = "--onnx-target=openvino"


def test_zoo(folder):
    check_zoo(run_in_openvino, folder, TARGET)


def test_int8(folder):
    check_quantized(run_in_openvino, folder, "int8", TARGET)


def test_int4(folder):
    check_quantized(run_in_openvino, folder, "int4", TARGET)


def test_fp8(folder):
    check_quantized(run_in_openvino, folder, "fp8", TARGET)


def test_ternary(folder):
    check_quantized(run_in_openvino, folder, "ternary", TARGET)


run_tests(globals())
