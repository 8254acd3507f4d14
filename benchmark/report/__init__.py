"""Prints and draws the results."""
