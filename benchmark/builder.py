"""Time decoding of the builder's int4 SmolLM2 in Weft and in onnxruntime-genai.

Both take the builder's folder as it is, and continue the same prompt greedily in their
own loops. A time is the median over the steps after the first token.

utils/setup.sh benchmark/requirements.txt
utils/python.sh benchmark/builder.py
"""

import json
import sys
from pathlib import Path

from benchmark.engines.ort_engine import median_ms
from benchmark.measure import contest
from benchmark.models.published_models import MODELS, Exporters
from benchmark.report.tables import print_table
from examples.real_models.models import read_tokens, require
from examples.script import make_parser, run_main
from support.tools import compile_model
from weft._text.native import NativeGenerator, Request
from weft._text.options import Sampling

PROMPT, STEPS, CAPACITY = 128, 48, 256


class Genai:
    def __init__(self, source: Path, prompt: list[int], threads: int) -> None:
        self._genai, self._prompt = require("onnxruntime_genai"), prompt
        config = self._genai.Config(str(source.parent))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self._model = self._genai.Model(config)

    def _start(self) -> object:
        options = self._genai.GeneratorParams(self._model)
        options.set_search_options(
            do_sample=False, min_length=CAPACITY, max_length=CAPACITY
        )
        self._generator = self._genai.Generator(self._model, options)
        self._generator.append_tokens(self._prompt)
        return self._generator.generate_next_token()

    def first_token(self) -> int:
        self._start()
        return int(self._generator.get_next_tokens()[0])

    def time(self, repeat: int) -> float:
        self._start()
        return median_ms(self._generator.generate_next_token, repeat)


class Weft:
    def __init__(self, library: Path, prompt: list[int], threads: int) -> None:
        self._generator = NativeGenerator(library, threads)
        self._request = Request(prompt, Sampling(max_new_tokens=CAPACITY))

    def first_token(self) -> int | None:
        self._generator.start([self._request], batch_size=1)
        while not (events := self._generator.step()):
            pass
        return events[0].token

    def time(self, repeat: int) -> float:
        self.first_token()
        return median_ms(self._generator.step, repeat)


def main() -> None:
    parser = make_parser(__doc__, exports=False)
    contest.add_timing_options(parser, rounds=7)
    parser.add_argument(
        "--builder-python", default=sys.executable, help="has PyTorch and transformers"
    )
    args = parser.parse_args()
    exporters = Exporters(sys.executable, args.builder_python)
    source = MODELS["smollm2-builder-int4"].fetch(exporters)
    prompt = read_tokens(source)[:PROMPT].tolist()
    with contest.scratch_folder(args.threads) as scratch:
        flags = f"--kv-cache={CAPACITY}", "--logits=last"
        library = compile_model(source, scratch / "model.so", *flags)
        peer = Genai(source, prompt, args.threads)
        ours = Weft(library, prompt, args.threads)
        if peer.first_token() != ours.first_token():
            sys.exit("the first tokens disagree")
        engines: dict[str, contest.Engine] = {"onnxruntime-genai": peer, "Weft": ours}
        times = contest.take_turns(engines, args.rounds, STEPS)
    rows = [contest.speed_cells(times, name) for name in times]
    print_table(("one token", "ms", "speed-up"), rows)


if __name__ == "__main__":
    run_main(main)
