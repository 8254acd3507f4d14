# RUN: %python %s %t
"""A random graph keeps its values, natively and as ONNX, also at sizes of 0 and 1."""

from support.random_graphs.command_line import main

main(default_seeds="0:24")
