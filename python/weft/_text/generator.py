"""Generates text with a model from a folder or from the hub."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, TypeAlias, Unpack

from weft._flags import Flags, StrPath
from weft._keywords import spell
from weft._optimize import compile_model
from weft._text.config import Config
from weft._text.engine import Engine, Job
from weft._text.folder import ModelFolder
from weft._text.native import NativeGenerator, Request
from weft._text.options import GenerationOptions, is_integer
from weft._text.stream import Answer, AnswerWriter, Stream
from weft._text.template import ChatTemplate, Message
from weft._text.tokenizer import Detokenizer, Tokenizer
from weft._tools import Error

Prompt: TypeAlias = str | Sequence[Message]


def _compile(model: Path, output: Path, cache_size: int, given: Flags) -> Path:
    flags = given.copy()
    if flags.get("kv_cache") is None:
        flags["kv_cache"] = cache_size
    flags["logits"] = flags.get("logits") or "last"
    flags["cached"] = flags.get("cached") is not False
    if flags.get("row_lengths") is None:
        try:
            return compile_model(model, output, {**flags, "row_lengths": True})
        except Error:
            # Rows can be padded or run apart instead. Any other error comes again.
            pass
    return compile_model(model, output, flags)


def _open(library: Path, threads: int, is_for_gpu: bool) -> NativeGenerator:
    try:
        return NativeGenerator(library, threads)
    except Error:
        if not is_for_gpu:
            raise
    from weft._library import load_nvidia_wheels

    load_nvidia_wheels()
    return NativeGenerator(library, threads)


def _list_messages(prompt: Prompt) -> Sequence[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    messages: Sequence[Message] = prompt
    if not isinstance(messages, Sequence) or not all(
        isinstance(message, Mapping) for message in messages
    ):
        raise TypeError(
            "a prompt is a string or a list of messages; generate_batch takes several"
        )
    if not messages or not all("role" in message for message in messages):
        raise Error("a prompt needs messages, each with a role")
    return messages


class Generator:
    """A language model with its tokenizer, chat template and sampling defaults.

    `model` is a folder, an ONNX file in one, or OWNER/NAME on Hugging Face's hub.
    `file` chooses an ONNX file in it, which is compiled with these `Flags`, once.
    0 `threads` means one for each CPU.

    A prompt is a list of messages, or a string. A string is the user's message if
    the model has a chat template, and otherwise the text to continue. What a prompt
    shares with the previous call's text is not read again. Threads may share a
    generator, and take turns in it.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        file: StrPath | None = None,
        revision: str | None = None,
        threads: int = 0,
        **flags: Unpack[Flags],
    ) -> None:
        if not is_integer(threads, 0):
            raise Error(f"threads must be an integer, at least 0, not {threads!r}")
        # A wrong keyword or a bad file should not wait for the weights' download.
        spell(flags)
        folder = ModelFolder(model, file, revision)
        config = Config(folder)
        self._tokenizer = Tokenizer(folder)
        self._template = ChatTemplate(folder, self._tokenizer.special_tokens)
        self._defaults = config.read_defaults(self._tokenizer.find_eos())
        source = folder.fetch_model()
        # A loaded library outlives its file.
        with tempfile.TemporaryDirectory(prefix="weft-") as scratch:
            output = Path(scratch, "model.so")
            library = _compile(source, output, config.choose_cache_size(), flags)
            self._engine = Engine(
                _open(library, threads, flags.get("target") == "cuda")
            )

    @property
    def capacity(self) -> int:
        """How many tokens the cache holds, of a prompt and its answer together."""
        return self._engine.capacity

    @property
    def has_chat_template(self) -> bool:
        return self._template.exists()

    def tokenize(
        self, prompt: Prompt, **options: Unpack[GenerationOptions]
    ) -> list[int]:
        """The tokens that the model reads for this prompt."""
        if isinstance(prompt, str) and self._is_plain(prompt, options):
            return self._tokenizer.encode(prompt, add_special_tokens=True)
        messages = _list_messages(prompt)
        if options.get("raw"):
            raise Error("a raw prompt is a string, not a list of messages")
        # The template writes the special tokens that it wants.
        text = self._template.render(messages, options)
        return self._tokenizer.encode(text, add_special_tokens=False)

    def generate(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Answer:
        return self.stream(prompt, **options).read()

    def stream(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Stream:
        """Yields the text as it is generated."""
        job, [writer] = self._prepare([prompt], 1, options)
        if (length := len(writer.answer.prompt_tokens)) > self.capacity:
            raise Error(
                f"the prompt has {length} tokens, and the cache holds {self.capacity}"
            )
        return Stream(self._engine, job, writer)

    def generate_batch(
        self,
        prompts: Sequence[Prompt],
        *,
        batch_size: int = 8,
        **options: Unpack[GenerationOptions],
    ) -> list[Answer]:
        """Runs `batch_size` prompts at a time, each with a cache of its own.

        A prompt that does not fit gets an empty answer, which ends "prompt_too_long".
        """
        if isinstance(prompts, str):
            raise TypeError("the prompts are a list, not a string")
        if not is_integer(batch_size, 1):
            raise Error(f"batch_size must be a positive integer, not {batch_size!r}")
        job, writers = self._prepare(list(prompts), batch_size, options)
        try:
            while event := self._engine.take_event(job):
                writers[event.request].add(event)
        finally:
            # A traceback could keep the job alive, for the next call to finish.
            job.is_cancelled = True
        return [writer.answer for writer in writers]

    def close(self) -> None:
        """Frees the threads, memory and code now, rather than at collection."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _is_plain(self, prompt: Prompt, options: GenerationOptions) -> bool:
        is_raw = bool(options.get("raw")) or not self.has_chat_template
        return is_raw and isinstance(prompt, str)

    def _prepare(
        self, prompts: Sequence[Prompt], batch_size: int, options: GenerationOptions
    ) -> tuple[Job, list[AnswerWriter]]:
        sampling = self._defaults.override(options)
        requests, writers = [], []
        for row, prompt in enumerate(prompts):
            tokens = self.tokenize(prompt, **options)
            if not tokens:
                raise Error("the prompt is empty")
            # A continuation keeps its first space, which a message would lose.
            context = tokens if self._is_plain(prompt, options) else []
            requests.append(Request(tuple(tokens), sampling.for_row(row)))
            writers.append(AnswerWriter(tokens, Detokenizer(self._tokenizer, context)))
        return Job(requests, batch_size), writers
