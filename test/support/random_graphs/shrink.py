"""Makes a failing case smaller, for as long as it fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from support.random_graphs.case import Case


def _fewer_runs(case: Case) -> Iterator[Case]:
    if len(case.runs) > 1:
        yield from (replace(case, runs=(run,)) for run in case.runs)


def _fewer_outputs(case: Case) -> Iterator[Case]:
    if half := len(case.outputs) // 2:
        yield replace(case, outputs=case.outputs[:half])
        yield replace(case, outputs=case.outputs[half:])
        for name in case.outputs:
            yield replace(case, outputs=tuple(n for n in case.outputs if n != name))


def _earlier_end(case: Case) -> Iterator[Case]:
    for node in case.live_nodes()[:-1]:
        yield replace(case, outputs=tuple(node.output))


def _later_start(case: Case) -> Iterator[Case]:
    """Without its node, a tensor is an input that has the same values."""
    nodes = case.live_nodes()
    for node in reversed(nodes):
        results = [case.values[name] for name in node.output]
        # Weft needs to know more about a shape than an input would tell it.
        is_shape = any(v.dtype == "int64" and v.rank < 2 for v in results)
        if not is_shape and not set(node.output) & set(case.outputs):
            yield replace(case, nodes=tuple(n for n in nodes if n is not node))


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    for candidates in (_fewer_outputs, _fewer_runs, _earlier_end, _later_start):
        while smaller := next(filter(fails, candidates(case)), None):
            case = smaller
    return case
