"""Measures a GPU's read bandwidth and its rate on a large bf16 product."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds_of(run: Callable[[], object]) -> float:
    """From an idle GPU until it is idle again."""
    synchronize()
    start = time.perf_counter()
    run()
    synchronize()
    return time.perf_counter() - start


def used_bytes() -> int:
    """Counts the memory of every library, not only PyTorch's."""
    free, total = torch.cuda.mem_get_info() if torch.cuda.is_initialized() else (0, 0)
    return int(total - free)


def _best_rate(amount: int, job: Callable[[], object]) -> float:
    """The best of a few tries, as noise can only lower a limit."""

    def run() -> None:
        for _ in range(10):
            job()

    return 10 * amount / min(seconds_of(run) for _ in range(5))


@dataclass(frozen=True)
class Card:
    name: str
    bytes_per_second: float
    flops_per_second: float


def measure_card(device: str) -> Card:
    """On random values, since zeros draw less power and so run faster."""
    on_gpu = device == "cuda"
    side = 8192 if on_gpu else 64
    # 4 GiB on a GPU, far more than its cache.
    x = torch.randn(16 * side, side, device=device)
    first, second = x.view(2, -1)
    # Each moves all of x once. No one kernel is the best on every card.
    sweeps = (
        x.sum,
        lambda: x.sum(dim=1),
        lambda: torch.dot(first, second),
        lambda: second.copy_(first),
    )
    a, b = torch.randn(2, side, side, device=device, dtype=torch.bfloat16)
    return Card(
        torch.cuda.get_device_name() if on_gpu else "No GPU",
        max(_best_rate(x.nbytes, sweep) for sweep in sweeps),
        max(_best_rate(2 * side**3, job) for job in (lambda: a @ b, lambda: a @ b.T)),
    )
