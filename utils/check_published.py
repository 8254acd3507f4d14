"""Run published models through weft-run, and print the error against ONNX Runtime.

These are the ONNX variants of MiniLM and SmolLM2 on Hugging Face, and exports of
gpt2, t5-small, whisper-tiny and ViT-base. A variant that cannot be downloaded is
made from the f32 model with ONNX Runtime's tools, and marked "stand-in".

An error is the largest over the outputs, as a share of that output's largest value.
"ORT's own" is the same measure between ONNX Runtime with and without its
optimisations: it shows how far rounded activations carry a small difference.

utils/setup.sh benchmark/requirements.txt
utils/python.sh utils/check_published.py --only 'MiniLM.*q4'
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmark.engines import ort_tools
from benchmark.engines.ort_engine import OnnxRuntime
from benchmark.measure.agreement import unsign_weights
from benchmark.models.sources import cached, find_model
from benchmark.models.workloads import picture, spectrogram
from benchmark.report.tables import Row, print_table
from examples.real_models import minilm, models
from examples.real_models.precision import PARAGRAPHS, check_t5, padded
from examples.script import make_parser, run_main
from support.compare import largest_error
from support.decoder import cache_from_outputs
from support.reference import Reference
from support.tensors import Array, Tensors
from support.tools import ToolError, run_model

F32_TOLERANCE = 1e-4
F16_TOLERANCE = 2e-2
# Activations are rounded to 8 bits, so a last bit can move one by a whole step.
INT8_TOLERANCE = 5e-2
# <|startoftranscript|><|en|><|transcribe|><|notimestamps|>
WHISPER_PROMPT = [50258, 50259, 50359, 50363]
QUANTISATION_OP = re.compile("uantize|Integer|QLinear")

# Each step's name, inputs and expected outputs.
Steps = Iterator[tuple[str, Tensors, Tensors]]
Converter = Callable[[Path, Path], None]


def q4(source: Path, output: Path) -> None:
    ort_tools.quantize_blocks(source, output, bits=4, accuracy_level=0)


def q4f16(source: Path, output: Path) -> None:
    q4(source, output)
    ort_tools.to_f16(output, output)


# For each suffix of a published file, its tolerance and how to make a stand-in.
VARIANTS: dict[str, tuple[float, Converter | None]] = {
    "": (F32_TOLERANCE, None),
    "_fp16": (F16_TOLERANCE, ort_tools.to_f16),
    "_int8": (INT8_TOLERANCE, ort_tools.quantize_dynamic),
    "_uint8": (INT8_TOLERANCE, partial(ort_tools.quantize_dynamic, signed=False)),
    "_quantized": (INT8_TOLERANCE, ort_tools.quantize_dynamic),
    "_q4": (F32_TOLERANCE, q4),
    "_q4f16": (F16_TOLERANCE, q4f16),
    "_bnb4": (F32_TOLERANCE, ort_tools.quantize_bnb4),
}
REPOSITORIES = {"MiniLM": models.MINILM, "SmolLM2": models.SMOLLM2}


def one_step(name: str, file: Path, inputs: Tensors) -> Steps:
    yield name, inputs, Reference(file).run(inputs)


def decoder_steps(file: Path, ids: Array, mask: Array, extra: Tensors) -> Steps:
    """A prompt, then its likeliest next token on the prompt's cache."""
    declared = onnx.load(file, load_external_data=False).graph.input
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    types = {each.name: to_dtype(each.type.tensor_type.elem_type) for each in declared}
    reference = Reference(file)
    offered = {**models.prefill_inputs(file, ids, mask), **extra}
    for step in ("prompt", "cached step"):
        inputs = {name: offered[name].astype(dtype) for name, dtype in types.items()}
        outputs = reference.run(inputs)
        yield step, inputs, outputs
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        offered |= {
            "input_ids": outputs["logits"][:, -1:].argmax(axis=-1),
            "attention_mask": mask,
            "position_ids": offered["position_ids"][:, -1:] + 1,
            **cache_from_outputs(outputs),
        }


def steps_for(model: str, file: Path, export_python: str) -> Steps:
    if model == "MiniLM":
        return one_step("padded batch", file, minilm.tokenize(minilm.SENTENCES))
    if model == "t5-small":
        return one_step("padded batch", file, check_t5(export_python).inputs)
    if model == "ViT-base":
        return one_step("a picture", file, picture())
    if model == "whisper-encoder":
        return one_step("30 seconds", file, spectrogram())
    if model == "whisper-decoder":
        encoder = Reference(find_model("whisper-encoder", export_python))
        heard = encoder.run(spectrogram())["last_hidden_state"]
        ids = np.array([WHISPER_PROMPT])
        extra = {"encoder_hidden_states": heard}
        return decoder_steps(file, ids, np.ones_like(ids), extra)
    folder = find_model(model, export_python).parent
    tokenizer = models.load_tokenizer(folder / "tokenizer.json")
    ids, mask = padded(tokenizer, PARAGRAPHS[2:3], "left")
    return decoder_steps(file, ids, mask, {})


@dataclass(frozen=True)
class Case:
    model: str
    suffix: str = ""

    @property
    def name(self) -> str:
        return self.model + self.suffix

    def find(self, export_python: str) -> tuple[Path, str]:
        """The file, and where it came from."""
        if self.model in REPOSITORIES:
            hub = models.require("huggingface_hub")
            remote = REPOSITORIES[self.model], f"onnx/model{self.suffix}.onnx"
            try:
                return Path(hub.hf_hub_download(*remote)), "published"
            except (hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError):
                pass
        source = find_model(self.model, export_python)
        _, convert = VARIANTS[self.suffix]
        if convert is None:
            return source, "exported"
        name = f"stand-ins/{self.name}.onnx"
        return cached(name, partial(convert, source)), "stand-in"


CASES = [Case(model, suffix) for model in REPOSITORIES for suffix in VARIANTS] + [
    Case(model)
    for model in ("gpt2", "t5-small", "whisper-encoder", "whisper-decoder", "ViT-base")
]


def worst_error(actual: Tensors, expected: Tensors) -> float:
    """NaN if an output has one, or has another type or shape."""
    errors = [
        largest_error(actual[name], wanted) / float(np.abs(wanted).max())
        if (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        else np.nan
        for name, wanted in expected.items()
    ]
    return float(np.max(errors))


def judge(error: float, own: float, tolerance: float) -> str:
    if error <= tolerance:
        return "ok"
    if own > tolerance and error <= 2 * own:
        return "undecided: ONNX Runtime differs from itself as much"
    return f"FAILED: over {tolerance:g}"


def check(case: Case, export_python: str) -> Iterator[Row]:
    file, origin = case.find(export_python)
    tolerance, _ = VARIANTS[case.suffix]
    for_ort = file
    if tolerance == INT8_TOLERANCE:
        name = f"unsigned/{origin}/{case.name}.onnx"
        for_ort = cached(name, partial(unsign_weights, file))
    for step, inputs, expected in steps_for(case.model, for_ort, export_python):
        try:
            with TemporaryDirectory() as folder:
                actual = run_model(file, inputs, Path(folder))
        except ToolError as failure:
            status, _, *message = [*str(failure).splitlines(), "", ""]
            cause = message[0].removeprefix(f"{file}: ") or status
            yield case.name, origin, step, "", "", f"FAILED: {cause[-160:]}"
            return
        error = worst_error(actual, expected)
        own = worst_error(OnnxRuntime(for_ort, inputs, 1).warm_up(), expected)
        verdict = judge(error, own, tolerance)
        yield case.name, origin, step, f"{error:.1e}", f"{own:.1e}", verdict


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def describe(case: Case, export_python: str) -> None:
    file, origin = case.find(export_python)
    model = onnx.load(file, load_external_data=False)
    weights = {
        x.name: f"{onnx.TensorProto.DataType.Name(x.data_type)}{list(x.dims)}"
        for x in model.graph.initializer
    }
    opsets = {each.domain or "ai.onnx": each.version for each in model.opset_import}
    print(f"{case.name}, {origin}: {file}\n  opsets: {opsets}")
    unusual: Counter[str] = Counter()
    usual: Counter[str] = Counter()
    for node in all_nodes(model.graph):
        if not node.domain and not QUANTISATION_OP.search(node.op_type):
            usual[node.op_type] += 1
            continue
        operands = ", ".join(weights.get(x, "_" if x else "none") for x in node.input)
        values = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        unusual[f"{name}({operands}) {values or ''}"] += 1
    for text, count in sorted(unusual.items()):
        print(f"  {count:4} x {text}")
    print(f"  others: {dict(usual.most_common())}", flush=True)


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = make_parser(__doc__)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX")
    parser.add_argument("--describe", action="store_true", help="list ops; run nothing")
    args = parser.parse_args()
    chosen = [case for case in CASES if args.only.search(case.name)]
    if not chosen:
        parser.error(f"--only matches none of {', '.join(x.name for x in CASES)}")
    return args, chosen


def main() -> None:
    args, chosen = parse_arguments()
    if args.describe:
        for case in chosen:
            describe(case, args.export_python)
        return
    rows = []
    for case in chosen:
        for row in check(case, args.export_python):
            print(*row, file=sys.stderr)
            rows.append(row)
    print_table(("model", "file", "step", "error", "ORT's own", "verdict"), rows)
    sys.exit(any(row[-1].startswith("FAILED") for row in rows))


if __name__ == "__main__":
    run_main(main)
