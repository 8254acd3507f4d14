"""The rows of the speed table: a workload, who runs it, and what Weft aims for."""

from dataclasses import dataclass, replace

from benchmark.engines.entrants import BASELINE
from benchmark.measure.machine import Machine, has_feature
from benchmark.models.workloads import WORKLOADS, Workload

F32_PEERS = (BASELINE, "ort-fused", "ort-weft", "openvino", "iree", "llama-f32")


@dataclass(frozen=True)
class Limit:
    """Takes turns like an engine, with the time that the work must take at least."""

    machine: Machine
    workload: Workload
    # 0 for work that is bound by arithmetic.
    bytes_per_weight: int

    def time(self, repeat: int) -> float:
        if self.bytes_per_weight:
            size = self.workload.bytes_read(self.bytes_per_weight)
            return 1000 * size / self.machine.bytes_per_second()
        return 1000 * self.workload.flops() / self.machine.flops_per_second()


@dataclass(frozen=True)
class SpeedRow:
    name: str
    workload: Workload
    # The aims: a speed-up over `against`, and a share of the limit.
    speed_up: float | None = None
    share: float | None = None
    note: str = ""
    # The aims are for the first, which keeps the model's inputs and outputs.
    ours: tuple[str, ...] = ("weft",)
    peers: tuple[str, ...] = F32_PEERS
    against: str = BASELINE
    # Of the weights as Weft stores them, if reading them is the limit.
    bytes_per_weight: int = 0
    # The row needs one of these features, none of which AVX2 has.
    features: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.workload.title + (f", {self.note}" if self.note else "")

    @property
    def entrants(self) -> tuple[str, ...]:
        names = *self.ours, self.against, *self.peers
        return tuple(dict.fromkeys(names))

    @property
    def limit(self) -> str:
        width = self.bytes_per_weight
        return f"reading {8 * width}-bit weights" if width else "f32 peak"

    def suits(self, avx2: bool) -> bool:
        return not self.features or (not avx2 and has_feature(*self.features))


def _row(
    name: str, speed_up: float | None = None, share: float | None = None
) -> SpeedRow:
    return SpeedRow(name, WORKLOADS[name], speed_up, share)


def _decode(name: str) -> list[SpeedRow]:
    wide = replace(
        _row(name, 1.5, 0.85),
        name=f"{name}-f32",
        note="stored as f32",
        ours=("weft-wide", "weft-wide-cache"),
        bytes_per_weight=4,
    )
    narrow = replace(
        _row(name, 2.5, 0.8),
        name=f"{name}-16",
        note="stored in 16 bits",
        ours=("weft", "weft-cache"),
        peers=(*F32_PEERS, "llama-bf16"),
        bytes_per_weight=2,
    )
    return [wide, narrow]


def _narrow_prefill(
    kind: str, speed_up: float, peers: tuple[str, ...], features: tuple[str, ...]
) -> SpeedRow:
    return replace(
        _row("prefill-512", speed_up),
        name=f"prefill-512-{kind}",
        note=kind,
        ours=(f"weft-{kind}",),
        peers=peers,
        against="weft",
        features=features,
    )


MAIN_ROWS = [
    *_decode("decode"),
    *_decode("decode-1024"),
    _row("prefill-512", 1.25, 0.85),
    _row("prefill-2048", 1.8, 0.8),
    _row("minilm-16", 1.5),
    _row("minilm", 1.2, 0.8),
    _row("vit", 1.2, 0.8),
    _row("whisper", 1.2, 0.8),
    _narrow_prefill("bf16", 1.8, ("llama-bf16",), ("avx512_bf16", "bf16")),
    _narrow_prefill(
        "int8",
        2.5,
        ("ort-dynamic-int8", "ort-blocks-8", "llama-q8_0"),
        ("avx512_vnni", "avx_vnni", "asimddp"),
    ),
]
# These have no aims. They show whether the gains hold at other sizes.
EXTRA_ROWS = [
    *(
        replace(_row(f"decode-batch-{batch}"), bytes_per_weight=2)
        for batch in (2, 5, 8)
    ),
    *map(_row, ("prefill-37", "prefill-333", "minilm-odd")),
]
ROWS = MAIN_ROWS + EXTRA_ROWS
