"""Measure Weft beside ONNX Runtime, OpenVINO, IREE, llama.cpp and the machine's limits.

Each engine's values are checked against ONNX Runtime's. The engines then take turns
for several rounds, so that a machine whose speed drifts affects all alike. A time is
the median over rounds, and a ratio compares times from one round. The results go to
results.md, results.json and chart.svg.

The first run exports the models and compiles them for the peers, which takes long.
That is kept under $WEFT_CACHE/benchmark, and so is a peer's failure to compile.

utils/setup.sh benchmark/requirements.txt
benchmark/install_llama.sh
utils/python.sh benchmark/run.py
"""

import argparse
import json
import re
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmark.engines import llama_engine
from benchmark.engines.entrants import ENGINES, engine_of, ort_session
from benchmark.engines.task import CannotRunError, Setting
from benchmark.measure import contest
from benchmark.measure.heat import Heat, open_task, run_heat
from benchmark.measure.machine import Machine
from benchmark.measure.rows import MAIN_ROWS, Limit, SpeedRow, list_rows
from benchmark.measure.start_costs import StartCost, measure_starts
from benchmark.models.sources import find_model
from benchmark.models.workloads import Workload, prefill
from benchmark.report.chart import draw_chart
from benchmark.report.results import Results, print_report
from benchmark.report.tables import cpu_name
from examples.script import make_parser, positive, run_main

STARTS = "start"
PACKAGES = {"ort": "onnxruntime", "openvino": "openvino", "iree": "iree-base-compiler"}


def describe(machine: Machine, setting: Setting, engines: list[str]) -> list[str]:
    flops = max(machine.flops_per_second() for _ in range(5))
    bandwidth = max(machine.bytes_per_second() for _ in range(5))
    notes = [
        f"{cpu_name()}{', held to AVX2' * setting.avx2}; threads: {setting.threads}",
        f"peak {flops / 1e9:.0f} GFLOP/s in f32; reads {bandwidth / 1e9:.1f} GB/s",
    ]
    for engine in engines:
        with suppress(KeyError, PackageNotFoundError):
            notes.append(f"{PACKAGES[engine]} {version(PACKAGES[engine])}")
    if "llama" in engines:
        with suppress(CannotRunError):
            notes.append(f"llama.cpp {llama_engine.describe_build(setting)}")
    if setting.avx2 and "ort" in engines:
        notes.append("ONNX Runtime cannot be held to AVX2, and uses all that it finds")
    return notes


def measure_rows(
    rows: list[SpeedRow], machine: Machine, setting: Setting, args: argparse.Namespace
) -> Results:
    """Rows of one workload share a heat, and workloads of one model its sessions."""
    heats: dict[Workload, Heat] = {}
    for model in dict.fromkeys(row.workload.model for row in rows):
        source = find_model(model, args.export_python)
        for work in dict.fromkeys(
            x.workload for x in rows if x.workload.model == model
        ):
            own = [row for row in rows if row.workload == work]
            names = dict.fromkeys(name for row in own for name in row.entrants)
            chosen = [name for name in names if engine_of(name) in args.engines]
            limits = {x.limit: Limit(machine, work, x.bits) for x in own}
            with open_task(work, source, setting) as task:
                heats[work] = run_heat(task, chosen, args.rounds, limits)
        ort_session.cache_clear()
    return [(row, heats[row.workload]) for row in rows]


def write_results(
    folder: Path, notes: list[str], results: Results, starts: list[StartCost]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "results.md").open("w") as file, redirect_stdout(file):
        print_report(notes, results, starts)
    figures = {
        "notes": notes,
        "rows": [asdict(row) | asdict(heat) for row, heat in results],
        "starts": [asdict(each) for each in starts],
    }
    (folder / "results.json").write_text(json.dumps(figures, indent=1) + "\n")
    charted = [(row, heat) for row, heat in results if row in MAIN_ROWS]
    (folder / "chart.svg").write_text(draw_chart(charted, "; ".join(notes[:2])))


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    contest.add_timing_options(parser, rounds=None)
    names = [*(row.name for row in list_rows([0])), STARTS]
    add = parser.add_argument
    add("--rows", type=re.compile, default="", metavar="REGEX", help=", ".join(names))
    add("--seeds", type=int, nargs="+", default=[0], help="for the drawn rows' sizes")
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    add("--avx2", action="store_true", help="hold to AVX2 every engine that allows it")
    add("--iree-seconds", type=positive, default=300, help="the most for one compile")
    add("--folder", type=Path, default=Path("build/benchmark"), help="for the results")
    args = parser.parse_args()
    if not any(map(args.rows.search, names)):
        parser.error(f"--rows matches none of {', '.join(names)}")
    return args


def main() -> None:
    args = parse_arguments()
    rows = [
        x
        for x in list_rows(args.seeds)
        if args.rows.search(x.name) and x.suits(args.avx2)
    ]
    with TemporaryDirectory() as scratch:
        setting = Setting(args.threads, args.avx2, Path(scratch), args.iree_seconds)
        machine = Machine(args.threads, args.avx2, setting.folder)
        notes = describe(machine, setting, args.engines)
        results = measure_rows(rows, machine, setting, args)
        starts = []
        if args.rows.search(STARTS) and "weft" in args.engines:
            source = find_model("SmolLM2", args.export_python)
            with open_task(prefill(1), source, setting) as task:
                starts = measure_starts(task)
    print_report(notes, results, starts)
    write_results(args.folder, notes, results, starts)


if __name__ == "__main__":
    run_main(main)
