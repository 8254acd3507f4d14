"""Trains a Hugging Face model in PyTorch for training.py, and prints JSON figures."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--inputs", type=Path, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    for name in ("--threads", "--steps", "--repeat"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.checkpoint, dtype=torch.float32)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate, fused=True)
    ids, labels = (
        torch.from_numpy(np.load(args.inputs / f"{name}.npy"))
        for name in ("input_ids", "labels")
    )
    losses, times = [], []
    for _ in range(args.steps + args.repeat):
        start = time.perf_counter()
        # With no mask, SDPA takes its causal path. No name keeps the logits alive.
        loss = torch.nn.functional.cross_entropy(
            model(ids, use_cache=False).logits.flatten(0, 1), labels.flatten()
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(1e3 * (time.perf_counter() - start))
        losses.append(loss.item())
    figures = {
        "version": torch.__version__,
        "loss": losses[args.steps - 1],
        "median_ms": statistics.median(times[args.steps :]),
        "peak_bytes": peak_bytes(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
