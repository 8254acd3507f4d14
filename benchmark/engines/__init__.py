"""Weft and its peers: how each prepares a model and runs it."""
