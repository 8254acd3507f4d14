"""Helpers shared by the tests, the examples and the benchmark."""
