"""Prints the results of run.py as Markdown."""

import statistics
from collections.abc import Iterator

from benchmark.engines.entrants import ENTRANTS
from benchmark.measure.heat import Heat
from benchmark.measure.rows import SpeedRow
from benchmark.measure.start_costs import StartCost
from benchmark.report.tables import Row, mib, print_table, spread

Results = list[tuple[SpeedRow, Heat]]
MOST_MEMORY = 1.1


def _gain(heat: Heat, over: str, name: str) -> str:
    return spread(heat.ratios(over, name), 2) if over in heat.times else ""


def _share(row: SpeedRow, heat: Heat, name: str) -> float:
    return statistics.median(heat.ratios(row.limit, name))


def _summary(row: SpeedRow, heat: Heat) -> Row:
    ours = row.ours[0]
    if ours not in heat.times:
        return row.title, "", "", "", "", "", heat.failures.get(ours, "not run")
    short, aim, lead = [], "", ""
    if row.speed_up and row.against in heat.times:
        aim = f", aim {row.speed_up:g}"
        if statistics.median(heat.ratios(row.against, ours)) < row.speed_up:
            short.append("speed-up")
    elif row.speed_up:
        short.append("speed-up not measured")
    share = f"{_share(row, heat, ours):.0%}"
    if row.share:
        share += f", aim {row.share:.0%}"
        if _share(row, heat, ours) < row.share:
            short.append("share")
    peers = [name for name in row.peers if name in heat.times]
    # Only a decoder has llama.cpp as a peer.
    is_decoder = row.workload.architecture.key_width
    if any(is_decoder or "llama" not in x for x in set(row.peers) - set(peers)):
        short.append("a peer is missing")
    best = min(peers, key=heat.median, default=None)
    if best:
        lead = _gain(heat, best, ours)
        if statistics.median(heat.ratios(best, ours)) < row.lead:
            short.append("lead")
    return (
        row.title,
        f"{heat.median(ours):.1f}",
        _gain(heat, row.against, ours) + aim,
        share,
        ENTRANTS[best].label if best else "",
        lead,
        ", ".join(short) or "nothing",
    )


def _details(row: SpeedRow, heat: Heat) -> Iterator[Row]:
    for name in row.entrants:
        label = ENTRANTS[name].label
        if name in heat.failures:
            yield label, heat.failures[name].replace("|", "/"), "", ""
        elif name in heat.times:
            gain = "1" if name == row.against else _gain(heat, row.against, name)
            share = f"{_share(row, heat, name):.0%}"
            yield label, spread(heat.times[name], 1), gain, share


def _memory(results: Results) -> Iterator[Row]:
    for row, heat in results:
        for name in row.ours:
            if memory := heat.memory.get(name):
                needed = memory.weights + memory.cache + (memory.arena or 0)
                yield (
                    f"{row.title}: {ENTRANTS[name].label}",
                    *map(mib, (memory.peak, memory.weights, memory.cache)),
                    "unknown" if memory.arena is None else mib(memory.arena),
                    f"{memory.peak / needed:.2f}",
                )


def _start(each: StartCost) -> Row:
    aim = f"{each.aim_seconds:g}" if each.aim_seconds else ""
    if isinstance(each.cost, str):
        return each.step, f"failed: {each.cost}", aim, ""
    return each.step, f"{each.cost.seconds:.2f}", aim, mib(each.cost.peak_bytes)


def print_report(notes: list[str], results: Results, starts: list[StartCost]) -> None:
    print(*(f"- {note}" for note in notes), sep="\n")
    if results:
        heading = "Weft, ms", "speed-up", "share of the limit", "fastest peer", "lead"
        summaries = [_summary(row, heat) for row, heat in results]
        print_table(("work", *heading, "short in"), summaries)
    for row, heat in results:
        share = f"share of {row.limit}"
        print_table((row.title, "ms", "speed-up", share), list(_details(row, heat)))
    if memory := list(_memory(results)):
        ratio = f"peak over their sum, aim {MOST_MEMORY}"
        print_table(("MiB", "peak", "weights", "cache", "arena", ratio), memory)
    if starts:
        print_table(("SmolLM2", "seconds", "aim", "peak MiB"), [*map(_start, starts)])
