"""Real files, as their publishers or the usual exporters write them.

Each has a folder under $WEFT_CACHE/benchmark/published, with model.onnx and inputs/.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from benchmark.measure.agreement import (
    CLOSE,
    ROUNDED,
    ROUNDED_SOUND,
    SOUND,
    Agreement,
    make_real_bins_exact,
    unsign_weights,
)
from benchmark.models import published_inputs as inputs
from benchmark.models.sources import cached
from examples.real_models.models import MINILM, SMOLLM2, require
from support.tensors import Tensors, write_inputs
from support.tools import run_tool

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
ENCODER, DECODER = "encoder_model.onnx", "decoder_model_merged.onnx"


@dataclass(frozen=True)
class Exporters:
    """A Python for each, since they need different releases of transformers."""

    optimum: str
    builder: str


class Source(Protocol):
    def write(self, file: Path, exporters: Exporters) -> None:
        """Also writes what the inputs are made from, such as a tokenizer, beside it."""


@dataclass(frozen=True)
class Download:
    repository: str
    name: str
    companion: str = "tokenizer.json"

    def write(self, file: Path, exporters: Exporters) -> None:
        fetch = partial(require("huggingface_hub").hf_hub_download, self.repository)
        shutil.copyfile(fetch(self.name), file)
        shutil.copyfile(fetch(self.companion), file.parent / Path(self.companion).name)


@dataclass(frozen=True)
class Optimum:
    checkpoint: str
    task: str
    flags: tuple[str, ...] = ()

    def write(self, file: Path, exporters: Exporters) -> None:
        print(f"Exporting {self.checkpoint} with optimum, once", file=sys.stderr)
        run_tool(
            *(exporters.optimum, "-m", "optimum.commands.optimum_cli"),
            *("export", "onnx", "-m", self.checkpoint, "--task", self.task),
            *("--library-name", "transformers", *self.flags),
            file.parent,
        )


@dataclass(frozen=True)
class Builder:
    checkpoint: str
    precision: str

    def write(self, file: Path, exporters: Exporters) -> None:
        print(f"Exporting {self.checkpoint} with the builder, once", file=sys.stderr)
        downloads = file.parent.parent / "exports/builder"
        run_tool(
            *(exporters.builder, "-m", "onnxruntime_genai.models.builder"),
            *("-m", self.checkpoint, "-p", self.precision, "-e", "cpu"),
            *("-o", file.parent, "-c", downloads, "--extra_options", "hf_token=false"),
        )


@dataclass(frozen=True)
class Part:
    """The encoder or the decoder of an export that has both."""

    folder: str
    export: Optimum
    name: str

    def write(self, file: Path, exporters: Exporters) -> None:
        export = partial(self.export.write, exporters=exporters)
        encoder = cached(f"published/exports/{self.folder}/{ENCODER}", export)
        links = {file.name: self.name, "tokenizer.json": "tokenizer.json"}
        if self.name == DECODER:
            links[ENCODER] = ENCODER
        for link, name in links.items():
            file.with_name(link).unlink(missing_ok=True)
            file.with_name(link).hardlink_to(encoder.with_name(name))


@dataclass(frozen=True)
class Quantized:
    """Another of the files, after ONNX Runtime's dynamic quantisation to int8."""

    original: str

    def write(self, file: Path, exporters: Exporters) -> None:
        original = MODELS[self.original].fetch(exporters)
        require("onnxruntime.quantization").quantize_dynamic(original, file)
        shutil.copy(original.with_name("tokenizer.json"), file.parent)


@dataclass(frozen=True)
class Published:
    name: str
    source: Source
    make_inputs: Callable[[Path], Tensors]
    agreement: Agreement = CLOSE
    # Copies the model without an error that ONNX Runtime makes on it.
    # Native code has no such error, and so is compared with the copy.
    write_exact: Callable[[Path, Path], None] | None = None

    def fetch(self, exporters: Exporters) -> Path:
        """The model's file, which has the folder `inputs` beside it."""
        write = partial(self.source.write, exporters=exporters)
        model = cached(f"published/{self.name}/model.onnx", write)

        def save(folder: Path) -> None:
            shutil.rmtree(folder, ignore_errors=True)
            write_inputs(folder, self.make_inputs(model), "npy")

        cached(f"published/{self.name}/inputs", save)
        return model


_minilm = partial(Download, MINILM)
_kokoro = partial(Download, KOKORO)
_piper = Download("rhasspy/piper-voices", PIPER_VOICE, f"{PIPER_VOICE}.json")
_reranker = partial(Optimum, RERANKER, "text-classification")
_smollm2 = Optimum(SMOLLM2, "text-generation-with-past")
_t5 = partial(
    Part, "flan-t5", Optimum("google/flan-t5-small", "text2text-generation-with-past")
)
_whisper = partial(
    Part,
    "whisper",
    Optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
)
_dinov2 = Optimum("facebook/dinov2-small", "feature-extraction")
_detr = Optimum("facebook/detr-resnet-50", "object-detection")
_wav2vec2 = Optimum("facebook/wav2vec2-base-960h", "automatic-speech-recognition")
_pairs = inputs.question_and_passages
_INT8 = "onnx/model_quantized.onnx"

_LIST = (
    Published("minilm-f32", _minilm("onnx/model.onnx"), inputs.passages),
    Published("minilm-int8", _minilm(_INT8), inputs.passages, ROUNDED),
    Published("reranker", _reranker(), _pairs),
    Published("reranker-o2", _reranker(("--optimize", "O2")), _pairs),
    Published("reranker-int8", Quantized("reranker"), _pairs, ROUNDED, unsign_weights),
    Published("smollm2-optimum", _smollm2, inputs.text_step),
    Published("smollm2-builder-f32", Builder(SMOLLM2, "fp32"), inputs.text_step),
    Published(
        "smollm2-builder-int4", Builder(SMOLLM2, "int4"), inputs.text_step, ROUNDED
    ),
    Published("flan-t5-encoder", _t5(ENCODER), inputs.translation),
    Published("flan-t5-decoder", _t5(DECODER), inputs.translation_step),
    Published("whisper-encoder", _whisper(ENCODER), inputs.spectrogram),
    Published("whisper-decoder", _whisper(DECODER), inputs.transcription_step),
    Published("dinov2", _dinov2, partial(inputs.picture, height=224, width=224)),
    Published("detr", _detr, partial(inputs.picture, height=480, width=640)),
    Published("wav2vec2", _wav2vec2, inputs.sound),
    Published("piper", _piper, inputs.piper_sentence),
    Published(
        "kokoro-f32",
        _kokoro("onnx/model.onnx"),
        inputs.kokoro_sentence,
        SOUND,
        make_real_bins_exact,
    ),
    Published("kokoro-int8", _kokoro(_INT8), inputs.kokoro_sentence, ROUNDED_SOUND),
)
MODELS = {model.name: model for model in _LIST}
