"""Writes files that repeat what the C++ sources declare."""
