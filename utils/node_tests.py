"""Run ONNX's node tests as native code, through weft.backend.

Fails if a test is wrong or crashes, or if under 90% pass. A refusal that names
neither an op nor a type of the model counts as wrong. Tests with strings, sequences,
optionals, random ops or training ops are left out.

Usage: utils/python.sh utils/node_tests.py [OPTIONS]
"""

import argparse
import multiprocessing
import os
import pickle
import re
import signal
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias, get_args

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))

import weft.backend  # noqa: E402

TABLE = ROOT / "docs" / "reference" / "onnx-ops.md"
REQUIRED_PERCENT = 90
SECONDS_PER_TEST = 120
RANDOM_OP = re.compile(r"Random.*|Bernoulli|Multinomial")
SIGN_OF_CRASH = re.compile(
    r"ended by a signal|ended with status|LLVM ERROR|Stack dump|internal error"
)

Outcome: TypeAlias = Literal["passed", "refused", "wrong", "crashed"]


@dataclass(frozen=True)
class Case:
    name: str
    #: The op under test, even if the model holds the body of its function instead.
    op: str
    model: onnx.ModelProto
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]]
    rtol: float
    atol: float
    is_left_out: bool


@dataclass(frozen=True)
class Result:
    name: str
    op: str
    outcome: Outcome
    cause: str


def walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g)


def is_node_left_out(node: onnx.NodeProto) -> bool:
    if node.domain.endswith(".training") or RANDOM_OP.fullmatch(node.op_type):
        return True
    if node.op_type == "Dropout":
        # The third input turns on training, in which the op is random.
        return any(node.input[2:])
    # A sequence or an optional may live only inside the graph.
    return "Sequence" in node.op_type.removeprefix("ReverseSequence") or (
        node.op_type.startswith("Optional")
    )


def is_left_out(graph: onnx.GraphProto) -> bool:
    return any(map(is_node_left_out, walk(graph))) or any(
        not value.type.HasField("tensor_type")
        or value.type.tensor_type.elem_type == onnx.TensorProto.STRING
        for value in (*graph.input, *graph.output)
    )


def generate_tests() -> list[TestCase]:
    """ONNX's generators are seeded but slow, so what they make is kept."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("WEFT_CACHE") or home / "weft")
    cache = folder / f"node-tests-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if cache.exists():
        cached: list[TestCase] = pickle.loads(cache.read_bytes())
        return cached
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases()
    folder.mkdir(parents=True, exist_ok=True)
    # Another run may be reading it.
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(tests, file)
    Path(file.name).replace(cache)
    return tests


def load_cases() -> list[Case]:
    tests = {test.name: test for test in generate_tests()}
    cases = []
    for name, test in sorted(tests.items()):
        origin = tests.get(name.partition("_expanded")[0], test).model
        assert origin and test.model and test.data_sets
        cases.append(
            Case(
                name,
                origin.graph.node[-1].op_type,
                test.model,
                test.data_sets,
                test.rtol,
                test.atol,
                is_left_out(test.model.graph),
            )
        )
    return cases


def names_op_or_type(message: str, graph: onnx.GraphProto) -> bool:
    words = set(re.findall(r"\w+", message))
    if any(node.op_type in words for node in walk(graph)):
        return True
    types = {v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)}
    names = {onnx.TensorProto.DataType.Name(code).lower() for code in types}
    return not names.isdisjoint(word.lower() for word in words)


def judge_error(message: str, graph: onnx.GraphProto) -> tuple[Outcome, str]:
    # Notes and warnings may name an op that is not the cause.
    errors = re.findall(r"error: (.*)", message)
    if SIGN_OF_CRASH.search(message) or not errors:
        return "crashed", " ".join(message.splitlines()[:3])
    cause = "; ".join(dict.fromkeys(errors))
    if not names_op_or_type(cause, graph):
        return "wrong", f"the refusal names no op or type: {cause}"
    return "refused", cause


def execute(case: Case) -> None:
    prepared = weft.backend.prepare(case.model, threads=2)
    for inputs, outputs in case.data_sets:
        expected = [
            onnx.numpy_helper.to_array(value)
            if isinstance(value, onnx.TensorProto)
            else np.asarray(value)
            for value in outputs
        ]
        actual = list(prepared.run(inputs))
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)


def import_model(case: Case) -> None:
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        weft.optimize(case.model, Path(folder, "model.mlir"), O0=True)


def give_up(*_: object) -> NoReturn:
    # On its way out of subprocess.run, this ends the tool.
    raise RuntimeError(f"no result after {SECONDS_PER_TEST} s")


def run_case(case: Case, import_only: bool) -> Result:
    """Weft's code runs only in child processes, so its crash ends no other test."""
    result = partial(Result, case.name, case.op)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_PER_TEST)
    try:
        (import_model if import_only else execute)(case)
    except weft.Error as error:
        return result(*judge_error(str(error), case.model.graph))
    except AssertionError as error:
        return result("wrong", " ".join(str(error).split())[:400])
    except Exception as error:
        return result("crashed", f"{type(error).__name__}: {error}")
    finally:
        signal.alarm(0)
    return result("passed", "")


def describe(result: Result) -> str:
    return f"{result.outcome}: {result.name} ({result.op}): {result.cause}"


def run_cases(cases: Sequence[Case], jobs: int, import_only: bool) -> list[Result]:
    results = []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        for result in pool.map(partial(run_case, import_only=import_only), cases):
            results.append(result)
            if result.outcome != "passed":
                print(describe(result), flush=True)
    return results


def group_by_op(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.op].append(result)
    return dict(sorted(groups.items()))


def list_failures(results: Sequence[Result]) -> Iterator[str]:
    for op, group in group_by_op(results).items():
        causes = defaultdict(list)
        for result in group:
            if result.outcome != "passed":
                causes[f"{result.outcome}: {result.cause}"].append(result.name)
        if causes:
            yield f"{op}: {sum(map(len, causes.values()))} of {len(group)} did not pass"
        for cause, names in causes.items():
            yield f"  {len(names)} {cause}"
            yield f"      {' '.join(names)}"


def summarize(results: Sequence[Result], left_out: int) -> str:
    counts = Counter(result.outcome for result in results)
    parts = ", ".join(f"{counts[outcome]} {outcome}" for outcome in get_args(Outcome))
    share = counts["passed"] / len(results)
    return f"{len(results)} tests: {parts} ({share:.1%} pass); {left_out} left out"


def make_table(results: Sequence[Result], left: Sequence[Case]) -> Iterator[str]:
    yield "# ONNX ops\n"
    yield "<!-- Written by utils/python.sh utils/node_tests.py --write -->\n"
    yield f"The node tests of ONNX {onnx.__version__}, run as native code through"
    yield "[the backend](../python.md#onnxs-backend-interface). An op's tests include"
    yield "those of its function's body.\n"
    yield f"{summarize(results, len(left))}.\n"
    yield "| Op | Passed | Tests | First cause |"
    yield "|---|--:|--:|---|"
    for op, group in group_by_op(results).items():
        causes = [result.cause for result in group if result.outcome != "passed"]
        cause = re.sub(r"([|<*_])", r"\\\1", causes[0]) if causes else ""
        yield f"| {op} | {len(group) - len(causes)} | {len(group)} | {cause} |"
    untested = sorted({case.op for case in left} - {result.op for result in results})
    yield "\nTests with strings, sequences, optionals, random ops or training ops are"
    yield f"left out. That is every test of {', '.join(untested)}."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    add("--only", default="", metavar="REGEX", help="run the tests with such a name")
    add("--import-only", action="store_true", help="only try opt-tool -O0")
    add("--failures", type=Path, metavar="FILE", help="write the causes here, by op")
    add("--write", action="store_true", help=f"write {TABLE.relative_to(ROOT)}")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.write and (arguments.only or arguments.import_only):
        parser.error("--write needs a full run")
    try:
        re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    chosen = [case for case in load_cases() if re.search(arguments.only, case.name)]
    left = [case for case in chosen if case.is_left_out]
    cases = [case for case in chosen if not case.is_left_out]
    if not cases:
        sys.exit(f"error: no test to run matches '{arguments.only}'")

    results = run_cases(cases, arguments.jobs, arguments.import_only)
    print(summarize(results, len(left)))
    if arguments.failures:
        lines = list_failures(results)
        arguments.failures.write_text("".join(f"{line}\n" for line in lines))
    if arguments.write:
        TABLE.write_text("".join(f"{line}\n" for line in make_table(results, left)))

    counts = Counter(result.outcome for result in results)
    if counts["wrong"] or counts["crashed"]:
        sys.exit("error: some tests are wrong or crashed")
    if 100 * counts["passed"] < REQUIRED_PERCENT * len(results):
        sys.exit(f"error: under {REQUIRED_PERCENT}% of the tests passed")


if __name__ == "__main__":
    main()
