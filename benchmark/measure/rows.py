"""The rows of the speed table: a workload, who runs it, and what Weft aims for."""

from dataclasses import dataclass, replace

from benchmark.engines.entrants import BASELINE
from benchmark.measure.machine import Machine, has_feature
from benchmark.models.drawn_models import LLAMA_1B
from benchmark.models.workloads import WORKLOADS, Workload, decode, encode, prefill

F32_PEERS = (BASELINE, "ort-fused", "ort-weft", "openvino", "iree", "llama-f32")
INT8_PEERS = ("ort-dynamic-int8", "ort-fused-int8", "ort-blocks-8", "openvino-int8")


@dataclass(frozen=True)
class Limit:
    """Takes turns like an engine, with the time that the work must take at least."""

    machine: Machine
    workload: Workload
    # For each weight; 0 for work that is bound by arithmetic.
    bits: float

    def time(self, repeat: int) -> float:
        if self.bits:
            size = self.workload.bytes_read(self.bits)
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
    bits: float = 0
    # The aim over the fastest peer.
    lead: float = 1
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
        return f"reading {self.bits:g}-bit weights" if self.bits else "f32 peak"

    def suits(self, avx2: bool) -> bool:
        return not self.features or (not avx2 and has_feature(*self.features))


def _row(
    name: str, speed_up: float | None = None, share: float | None = None
) -> SpeedRow:
    return SpeedRow(name, WORKLOADS[name], speed_up, share)


def _decode(name: str) -> list[SpeedRow]:
    wide = replace(
        _row(name, 1.5, 0.92),
        name=f"{name}-f32",
        note="stored as f32",
        ours=("weft-wide", "weft-wide-cache"),
        bits=32,
    )
    narrow = replace(
        _row(name, 2.5, 0.8),
        name=f"{name}-16",
        note="stored in 16 bits",
        ours=("weft", "weft-cache"),
        peers=(*F32_PEERS, "llama-bf16"),
        bits=16,
    )
    return [wide, narrow]


def _int8(name: str, workload: Workload) -> SpeedRow:
    is_decoder = bool(workload.architecture.key_width)
    return SpeedRow(
        f"{name}-int8",
        workload,
        note="int8",
        ours=("weft-int8",),
        peers=(*INT8_PEERS, "llama-q8_0") if is_decoder else INT8_PEERS,
        against="weft",
        lead=1.2,
    )


def _large_decode(kind: str, bits: float, peer: str) -> SpeedRow:
    return SpeedRow(
        f"decode-1b-{kind}",
        decode(128, model=LLAMA_1B),
        share=0.85,
        note=kind,
        ours=(f"weft-{kind}-cache",),
        peers=(peer,),
        against=peer,
        bits=bits,
    )


def _drawn(seed: int) -> list[SpeedRow]:
    decoder, encoder = f"decoder-{seed}", f"encoder-{seed}"
    prompt, batch = prefill(512, model=decoder), encode(8, 128, 3, encoder)
    ours = "weft", "weft-cache"
    return [
        SpeedRow(
            "drawn-decode", decode(128, model=decoder), share=0.92, ours=ours, bits=32
        ),
        SpeedRow("drawn-prefill", prompt, share=0.88),
        _int8("drawn-prefill", prompt),
        SpeedRow("drawn-encode", batch, share=0.88),
        _int8("drawn-encode", batch),
    ]


MAIN_ROWS = [
    *_decode("decode"),
    *_decode("decode-1024"),
    _row("prefill-512", 1.25, 0.88),
    _row("prefill-2048", 1.8, 0.8),
    _row("minilm-16", 1.5),
    _row("minilm", 1.2, 0.88),
    _row("vit", 1.2, 0.8),
    _row("whisper", 1.2, 0.8),
    replace(
        _row("prefill-512", 1.8),
        name="prefill-512-bf16",
        note="bf16",
        ours=("weft-bf16",),
        peers=("llama-bf16",),
        against="weft",
        features=("avx512_bf16", "bf16"),
    ),
]
# The chart leaves out all others, which show whether the gains hold at other sizes.
EXTRA_ROWS = [
    *(replace(_row(f"decode-batch-{batch}"), bits=16) for batch in (2, 5)),
    replace(_row("decode-batch-8", share=0.75), ours=("weft", "weft-cache"), bits=16),
    *map(_row, ("prefill-37", "prefill-333", "minilm-odd")),
    replace(
        _int8("prefill-512", WORKLOADS["prefill-512"]),
        speed_up=2.5 if has_feature("avx512_vnni", "avx_vnni", "asimddp") else None,
    ),
    _int8("minilm", WORKLOADS["minilm"]),
    _large_decode("int8", 8, "llama-q8_0"),
    _large_decode("int4", 4.5, "llama-q4_0"),
    SpeedRow(
        "decode-crowded",
        WORKLOADS["decode"],
        speed_up=1,
        note="beside a busy process",
        ours=("weft-crowded",),
        peers=(),
        against="weft-crowded-alone",
        bits=16,
    ),
]


def list_rows(seeds: list[int]) -> list[SpeedRow]:
    return MAIN_ROWS + EXTRA_ROWS + [row for seed in seeds for row in _drawn(seed)]
