"""Seeded random graphs of any operators, checked against ONNX Runtime and shrunk."""
