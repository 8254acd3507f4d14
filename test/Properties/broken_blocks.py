# RUN: %python %s %t
"""A random block with one detail broken keeps its values, whatever still fuses."""

from support.random_blocks.checks import check_values
from support.random_blocks.command_line import run_property
from support.random_blocks.faults import with_fault

run_property({"values": (check_values, range(100, 120))}, prepare=with_fault)
