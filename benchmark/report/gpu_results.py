"""Sets the times of gpu.py against the peer, the card's limits and the aims."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmark.measure.card import Card
from benchmark.measure.gpu_heat import PYTORCH, GpuHeat
from benchmark.measure.gpu_rows import GpuRow
from benchmark.report.tables import Row, mib, print_table, spread

# The aims: beyond copying the weights, and over the weights, the cache and the arena.
MOST_COMPILE_SECONDS, MOST_MEMORY = 30, 1.1
# A new shape may choose and load kernels of cuBLASLt's. A longer wait is a compile.
MOST_NEW_SHAPE_SECONDS = 0.25


@dataclass
class Result:
    row: GpuRow
    entries: GpuHeat
    limit: str
    # The faster PyTorch way.
    peer: str | None
    # For each engine with right values: in each round, and of the limit.
    speed_ups: dict[str, list[float]] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    # Weft's memory beyond the weights, over that of the logits in f32.
    memory: float | None = None
    short_in: list[str] = field(default_factory=list)


def judge(row: GpuRow, heat: GpuHeat, card: Card) -> Result:
    work, sizes = row.work, row.work.model.sizes
    entries = {k: x for k, x in heat.items() if k == row.ours or "weft" not in k}
    timed = {name: entry for name, entry in entries.items() if entry.counts}
    ways = [name for name in PYTORCH if name in timed]
    peer = min(ways, key=lambda name: timed[name].median, default=None)
    result = Result(row, entries, "bandwidth" if work.cached else "product", peer)
    for name, entry in timed.items():
        least = work.flops() / card.flops_per_second
        if work.cached:
            least = work.bytes_read("int4" in name) / card.bytes_per_second
        result.shares[name] = 1000 * least / entry.median
        if peer:
            pairs = zip(timed[peer].ms, entry.ms, strict=True)
            result.speed_ups[name] = [theirs / own for theirs, own in pairs]

    if row.ours not in timed:
        result.short_in.append("failed" if row.ours in entries else "not run")
        return result
    if peer and statistics.median(result.speed_ups[row.ours]) < row.speed_up:
        result.short_in.append("speed-up")
    # Beating the slower way, or a hampered one, proves nothing.
    elif len(ways) < len(PYTORCH) or any(timed[name].remarks for name in ways):
        result.short_in.append("a peer is missing or hampered")
    if row.share and result.shares[row.ours] < row.share:
        result.short_in.append("share")
    ours = timed[row.ours]
    if ours.compile_seconds - ours.copy_seconds >= MOST_COMPILE_SECONDS:
        result.short_in.append("compile time")
    if ours.new_shape_seconds > MOST_NEW_SHAPE_SECONDS:
        result.short_in.append("a new shape")
    if ours.device_bytes > MOST_MEMORY * ours.needed_bytes:
        result.short_in.append("device memory")
    if row.memory and (held := ours.device_bytes):
        # The embedding and the head, in bf16.
        weights = 2 * 2 * sizes.vocabulary * sizes.width
        logits = 4 * work.batch * work.length * sizes.vocabulary
        result.memory = (held - weights) / logits
        if result.memory >= row.memory:
            result.short_in.append("memory")
    return result


def _cells(result: Result, name: str) -> tuple[str, str]:
    """The speed-up and the share."""
    speed_ups, share = result.speed_ups.get(name), result.shares.get(name)
    return (
        spread(speed_ups, 2) if speed_ups else "",
        f"{share:.0%} of {result.limit}" if share else "",
    )


def _summary(result: Result) -> Row:
    row, short = result.row, ", ".join(result.short_in) or "nothing"
    if row.ours not in result.shares:
        return row.name, "", "", "", "", short
    gain, share = _cells(result, row.ours)
    if row.share:
        share += f", aim {row.share:.0%}"
    if result.memory is not None:
        share += f"; {result.memory:.1%} of the logits' memory, aim {row.memory:.0%}"
    ms = f"{result.entries[row.ours].median:.3f}"
    gain = gain and f"{gain}, aim {row.speed_up:g}"
    return row.name, ms, result.peer or "", gain, share, short


def _details(result: Result) -> Iterator[Row]:
    for name, entry in result.entries.items():
        notes = [entry.failure or "", *entry.remarks]
        if entry.compile_seconds:
            notes.append(f"compiled in {entry.compile_seconds:.1f} s")
            notes.append(f"weights copied in {entry.copy_seconds:.1f} s")
            notes.append(f"needs {mib(entry.needed_bytes)} MiB")
            notes.append(f"a new shape waits {1000 * entry.new_shape_seconds:.0f} ms")
        if entry.device_bytes:
            notes.append(f"holds {mib(entry.device_bytes)} MiB")
        yield (
            name,
            spread(entry.ms, 3) if entry.ms else "",
            *_cells(result, name),
            "" if entry.error is None else f"{entry.error:.3f}",
            "; ".join(filter(None, notes)).replace("|", "/"),
        )


def print_details(result: Result) -> None:
    heading = result.row.name, "ms", "speed-up", "share", "error", "notes"
    print_table(heading, list(_details(result)))


def print_summary(notes: list[str], results: list[Result]) -> None:
    print("", *(f"- {note}" for note in notes), sep="\n")
    heading = "work", "Weft, ms", "peer", "speed-up", "share of the limit", "short in"
    print_table(heading, [_summary(result) for result in results])
