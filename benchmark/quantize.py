"""Measure SmolLM2's perplexity, size and speed under --quantize, beside its peers.

The peers are ONNX Runtime's quantisers and llama.cpp's Q8_0, Q4_0 and IQ4_NL. The last
gets its importance matrix from the text that Weft is calibrated on. Weft's quantised
ONNX also runs in ONNX Runtime. Every engine scores the same tokens at the same
positions, and its loss is against its own run without quantisation.

utils/setup.sh benchmark/requirements.txt
benchmark/install_llama.sh
utils/python.sh benchmark/quantize.py
"""

import argparse
import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmark.engines.entrants import ENTRANTS, SCHEMES, engine_of
from benchmark.engines.llama_engine import describe_build
from benchmark.engines.task import CannotRunError, Setting, Task
from benchmark.measure import contest
from benchmark.measure.heat import open_task, reason, run_heat
from benchmark.measure.perplexity import (
    MOST_PIECES,
    PIECE,
    measure_perplexity,
    read_pieces,
)
from benchmark.models.sources import find_model
from benchmark.models.workloads import WORKLOADS
from benchmark.report.tables import Row, mib, print_table, spread
from examples.script import make_parser, run_main
from support.tensors import Array

# Each engine's run without quantisation, and its own schemes of each width.
UNQUANTISED = {"weft": "weft", "ort": "ort", "llama": "llama-f32"}
PEERS = {
    "int8": ("ort-dynamic-int8", "ort-blocks-8", "llama-q8_0"),
    "int4": ("weft-int4-calibrated", "ort-blocks-4", "llama-q4_0", "llama-iq4_nl"),
}
# SmolLM2 was not trained for ternary weights, so its values say nothing then.
UNCHECKED = ("weft-ternary", "weft-ternary-cache", "ort-weft-ternary")
ENGINES = (*UNQUANTISED, "ort-weft")


@dataclass
class Result:
    failure: str = ""
    perplexity: float = 0
    size: int = 0
    # For each workload, the milliseconds of each round, or why there are none.
    times: dict[str, list[float] | str] = field(default_factory=dict)


def choose(schemes: list[str], engines: list[str]) -> list[str]:
    def wanted(name: str) -> bool:
        return ("ort-weft" if "ort-weft" in name else engine_of(name)) in engines

    quantised = [
        name
        for scheme in schemes
        for name in (f"weft-{scheme}", f"ort-weft-{scheme}", *PEERS.get(scheme, ()))
        if wanted(name)
    ]
    references = [UNQUANTISED[engine_of(name)] for name in quantised]
    return list(dict.fromkeys(references + quantised))


def size_on_disk(file: Path) -> int:
    """With an ONNX model's external data."""
    files = file.parent.glob(f"{file.name}*")
    return sum(each.stat().st_size for each in files)


def assess(name: str, pieces: Array, task: Task) -> Result:
    find_file = ENTRANTS[name].file
    assert find_file
    try:
        perplexity = measure_perplexity(name, pieces, task)
    except Exception as error:  # The engines' errors share no other base.
        return Result(failure=f"cannot run: {reason(error)}")
    print(f"{name}: perplexity {perplexity:.3f}", file=sys.stderr)
    return Result(perplexity=perplexity, size=size_on_disk(find_file(task)))


def add_times(key: str, task: Task, results: dict[str, Result], rounds: int) -> None:
    """Weft decodes with its cache in place too, as llama.cpp does."""
    columns = {name: (name, key) for name, x in results.items() if not x.failure}
    for name in list(columns):
        if task.workload.cached and f"{name}-cache" in ENTRANTS:
            columns[f"{name}-cache"] = name, f"{key}-in-place"
    heat = run_heat(task, columns, rounds, {}, UNCHECKED)
    for entrant, (name, column) in columns.items():
        results[name].times[column] = heat.times.get(entrant) or heat.failures[entrant]


def table_row(name: str, results: dict[str, Result]) -> Row:
    result, reference = results[name], results[UNQUANTISED[engine_of(name)]]
    if result.failure:
        return ENTRANTS[name].label, result.failure, *[""] * 5
    loss = ""
    if result is not reference and not reference.failure:
        loss = f"{result.perplexity / reference.perplexity - 1:+.2%}"
    keys = "decode", "decode-in-place", "prefill-512"
    times = (result.times.get(key, "") for key in keys)
    return (
        ENTRANTS[name].label,
        f"{result.perplexity:.3f}",
        loss,
        mib(result.size),
        *(each if isinstance(each, str) else spread(each, 1) for each in times),
    )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    contest.add_timing_options(parser, rounds=3)
    add = parser.add_argument
    add("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    add(
        "--pieces",
        type=int,
        choices=range(1, MOST_PIECES + 1),
        default=8,
        metavar="N",
        help=f"of {PIECE} tokens each; at most {MOST_PIECES}",
    )
    add("--no-timing", action="store_true", help="only perplexity and size")
    add("--json", type=Path, help="a file for the figures")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    source = find_model("SmolLM2", args.export_python)
    pieces = read_pieces(source, args.pieces)
    names = choose(args.schemes, args.engines)
    with contest.scratch_folder(args.threads) as folder:
        setting = Setting(args.threads, False, folder)
        if "llama" in args.engines:
            with suppress(CannotRunError):
                print(f"llama.cpp {describe_build(setting)}.")
        with open_task(WORKLOADS["decode"], source, setting) as task:
            results = {name: assess(name, pieces, task) for name in names}
        for key in () if args.no_timing else ("decode", "prefill-512"):
            with open_task(WORKLOADS[key], source, setting) as task:
                add_times(key, task, results, args.rounds)

    subject = f"SmolLM2, {len(pieces) * (PIECE // 2 - 1)} tokens scored"
    speeds = "decode at 128, ms", "with `--kv-cache`", "prefill 512, ms"
    rows = [table_row(name, results) for name in results]
    print_table((subject, "perplexity", "loss", "MiB", *speeds), rows)
    if args.json:
        figures = {name: asdict(result) for name, result in results.items()}
        args.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    run_main(main)
