# RUN: %python %s %t
"""However a random block is spelt, it fuses fully and keeps its values."""

from support.random_blocks.checks import check_counts, check_values
from support.random_blocks.command_line import run_property

run_property({"counts": (check_counts, range(40)), "values": (check_values, range(8))})
