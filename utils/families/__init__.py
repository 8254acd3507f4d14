"""Tiny random-weight models of many families, exported to ONNX as test inputs."""
