"""Run ONNX's node tests as native code, through weft.backend.

Fails if a test is wrong or crashes, or if under 90% pass. A refusal that names
neither an op nor a type of the model counts as wrong. Tests with strings, sequences,
optionals, random ops or training ops are left out. A test is disputed, and does not
count as passed, if its stored answer is known to be faulty and Weft's agrees with a
sound one from elsewhere.

The tests are those stored in the wheel of onnx 1.21.0, which the first run downloads.
Later releases generate theirs, and what those expect depends on the versions of NumPy
and ml_dtypes, as where a cast to int4 is out of range.

Usage: utils/python.sh utils/node_tests.py [OPTIONS]
"""

import argparse
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias, get_args

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))

import weft.backend  # noqa: E402

TABLE = ROOT / "docs" / "reference" / "onnx-ops.md"
STORED_VERSION = "1.21.0"
# The tests are the same for every platform, so one wheel serves all.
WHEEL_TAGS = ("--platform=manylinux_2_28_x86_64", "--python-version=3.11")
WHEEL_SHA256 = "10c3185a232089335581fabb98fba4e86d3e8246b8140f2e406082438100ebda"
TESTS_IN_WHEEL = "onnx/backend/test/data/node/"
# ONNX's own runner uses these for every stored test.
STORED_RTOL, STORED_ATOL = 1e-3, 1e-7
# Why the stored answers of some tests are faulty.
FAULTY_ANSWERS = {
    "test_dft_inverse.*": "the stored answer has 1.9e-7 where 0 is exact",
    "test_qlinearmatmul_.D_int8_.*": "the stored answer wraps where it must saturate",
    "test_resize_downsample_scales_.*_align_corners": (
        "the stored answer takes a fraction for the length of the result"
    ),
}
REQUIRED_PERCENT = 90
# As in the lit tests, this chooses what native code is for.
TARGET = os.environ.get("WEFT_TARGET", "cpu")
SECONDS_PER_TEST = 120
RANDOM_OP = re.compile(r"Random.*|Bernoulli|Multinomial")
SIGN_OF_CRASH = re.compile(
    r"ended by a signal|ended with status|LLVM ERROR|Stack dump|internal error"
)

Outcome: TypeAlias = Literal["passed", "refused", "wrong", "crashed", "disputed"]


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


def get_cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("WEFT_CACHE") or home / "weft")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def download_wheel(folder: Path) -> Path:
    pin = folder / "requirements.txt"
    pin.write_text(f"onnx=={STORED_VERSION} --hash=sha256:{WHEEL_SHA256}\n")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--disable-pip-version-check", "--only-binary=:all:", *WHEEL_TAGS]
    command += [f"--requirement={pin}", f"--dest={folder}"]
    if subprocess.run(command, check=False).returncode:
        sys.exit(
            f"error: pip could not download onnx {STORED_VERSION}, which holds the "
            "tests; --generated needs no download"
        )
    return next(folder.glob("*.whl"))


def fetch_stored_tests() -> Path:
    """Gives the folder that holds a folder for each test."""
    folder = get_cache() / f"node-tests-{STORED_VERSION}"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        with zipfile.ZipFile(download_wheel(Path(scratch))) as wheel:
            names = [n for n in wheel.namelist() if n.startswith(TESTS_IN_WHEEL)]
            wheel.extractall(scratch, names)
        try:
            Path(scratch, TESTS_IN_WHEEL).rename(folder)
        except OSError:
            # Another run may have been first.
            if not folder.exists():
                raise
    return folder


def read_tensors(folder: Path, role: str) -> list[onnx.TensorProto]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.load_tensor(folder / f"{role}_{i}.pb") for i in range(count)]


def name_origin(name: str) -> str:
    """The test whose function `name` expands, or else `name`."""
    return name.partition("_expanded")[0]


def load_stored_cases(only: str) -> Iterator[Case]:
    tests = fetch_stored_tests()
    for folder in sorted(tests.iterdir()):
        if not re.search(only, folder.name):
            continue
        model = onnx.load(folder / "model.onnx")
        source = tests / name_origin(folder.name) / "model.onnx"
        op = (onnx.load(source) if source.exists() else model).graph.node[-1].op_type
        # The files of a test that is left out may hold sequences, not tensors.
        left = is_left_out(model.graph)
        data_sets = [
            (read_tensors(data, "input"), read_tensors(data, "output"))
            for data in ([] if left else sorted(folder.glob("test_data_set_*")))
        ]
        assert left or data_sets, f"{folder} has no data"
        yield Case(folder.name, op, model, data_sets, STORED_RTOL, STORED_ATOL, left)


def generate_tests() -> list[TestCase]:
    """ONNX's generators are seeded but slow, so what they make is kept."""
    folder = get_cache()
    cache = folder / f"node-tests-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if cache.exists():
        cached: list[TestCase] = pickle.loads(cache.read_bytes())
        return cached
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases()
    # Another run may be reading it.
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(tests, file)
    Path(file.name).replace(cache)
    return tests


def load_generated_cases(only: str) -> Iterator[Case]:
    tests = {test.name: test for test in generate_tests()}
    for name, test in sorted(tests.items()):
        if not re.search(only, name):
            continue
        origin = tests.get(name_origin(name), test).model
        assert origin and test.model and test.data_sets
        yield (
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


def to_array(value: Any) -> NDArray[Any]:
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def execute(case: Case) -> None:
    prepared = weft.backend.prepare(case.model, threads=2, target=TARGET)
    for inputs, outputs in case.data_sets:
        expected = list(map(to_array, outputs))
        actual = list(prepared.run(inputs))
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)


def agrees_with_sound_answer(case: Case) -> bool:
    """That is NumPy's in f64, or else ONNX Runtime's."""
    inputs = list(map(to_array, case.data_sets[0][0]))
    if case.op == "DFT":
        values = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
        sound = [np.stack([values.real, values.imag], -1).astype(np.float32)]
    else:
        names = (value.name for value in case.model.graph.input)
        feeds = dict(zip(names, inputs, strict=True))
        session = onnxruntime.InferenceSession(case.model.SerializeToString())
        sound = session.run(None, feeds)
    try:
        execute(replace(case, data_sets=[(inputs, sound)]))
    except AssertionError:
        return False
    return True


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
        for names, fault in FAULTY_ANSWERS.items():
            if re.fullmatch(names, case.name) and agrees_with_sound_answer(case):
                return result("disputed", fault)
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
    yield f"The node tests of ONNX {STORED_VERSION}, run as native code through"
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
    add("--generated", action="store_true", help="take the installed onnx's tests")
    add("--import-only", action="store_true", help="only try opt-tool -O0")
    add("--failures", type=Path, metavar="FILE", help="write the causes here, by op")
    add("--write", action="store_true", help=f"write {TABLE.relative_to(ROOT)}")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.write and (
        arguments.only or arguments.import_only or arguments.generated
    ):
        parser.error("--write needs a full run of the stored tests")
    try:
        re.compile(arguments.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    load = load_generated_cases if arguments.generated else load_stored_cases
    chosen = list(load(arguments.only))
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
