"""Weft, transformers and ONNX Runtime on a GPU.

The peers' inputs and outputs stay on the GPU, and PyTorch queues all of a turn's steps
before it waits. Weft waits in each step, and gives a decoder's token to the host.
"""

import inspect
import shutil
import statistics
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import weft
from benchmark.measure import card
from benchmark.measure.gpu_rows import Work
from benchmark.models.large_models import DATA_FILE
from support.tensors import Array, Tensors

# While it is compiled, transformers builds a mask even where none is needed, which
# rules out flash attention. It builds none for an attention whose name is new to it.
UNMASKED = "unmasked"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)
# Its releases differ in what they call the cache.
_PARAMETERS = inspect.signature(transformers.LlamaModel.forward).parameters
CACHE = "cache" if "cache" in _PARAMETERS else "past_key_values"
# How many tokens at a time fill Weft's cache.
PREFILL_TOKENS = 2048


@dataclass
class Twins:
    module: Any
    source: Path
    # By quantisation, the flags of the last library and the seconds that it took.
    _compiled: dict[object, tuple[weft.Flags, float]] = field(default_factory=dict)

    @cached_property
    def copy_seconds(self) -> float:
        """To copy the weights. Ask before a library takes the room."""
        copy, start = self.source.with_name("copy"), time.perf_counter()
        shutil.copyfile(self.source.with_name(DATA_FILE), copy)
        seconds = time.perf_counter() - start
        copy.unlink()
        return seconds

    def compile(self, flags: weft.Flags) -> tuple[Path, float]:
        """Libraries are as large as the model, so each replaces the one before."""
        scheme = flags.get("quantize")
        library = self.source.with_name(f"{scheme or 'bf16'}.so")
        known, seconds = self._compiled.pop(scheme, (None, 0.0))
        if known != flags:
            library.unlink(missing_ok=True)
            start = time.perf_counter()
            weft.optimize(self.source, library, **flags)
            seconds = time.perf_counter() - start
        self._compiled[scheme] = flags, seconds
        return library, seconds


class GpuTask:
    """Without a GPU, the peers run on the CPU and Weft in its simulator."""

    def __init__(self, work: Work, twins: Twins) -> None:
        self.work, self.twins, self.module = work, twins, twins.module
        self.device, self.kind = self.module.device, work.model.kind
        self.on_gpu = self.device.type == "cuda"
        self.inputs = work.make_inputs()
        self.module.config._attn_implementation = "sdpa" if work.cached else UNMASKED

    def feed(self, span: slice, mask_end: int | None = None) -> Tensors:
        """A decoder's mask covers the cache too, and has ones from the span's end."""
        feed = {name: x[:, span].copy() for name, x in self.inputs.items()}
        if self.kind == "llama":
            mask = self.inputs["attention_mask"][:, : span.stop]
            widths = (0, 0), (0, (mask_end or span.stop) - span.stop)
            feed["attention_mask"] = np.pad(mask, widths, constant_values=1)
        return feed

    def to_device(self, feed: Tensors) -> dict[str, Any]:
        return {name: torch.from_numpy(x).to(self.device) for name, x in feed.items()}

    @cached_property
    def prefix(self) -> list[tuple[Any, Any]]:
        """Each layer's cached keys and values, from which the peers start."""
        work, s = self.work, self.work.model.sizes
        if not work.cached:
            shape = work.batch, s.kv_heads, 0, s.head_size
            empty = torch.empty(shape, dtype=self.module.dtype, device=self.device)
            return [(empty, empty)] * s.layer_count
        feed = self.to_device(self.feed(slice(0, work.cached)))
        cache = transformers.DynamicCache(config=self.module.config)
        self.module.model(**feed, **{CACHE: cache}, use_cache=True)
        return [(x.keys.contiguous(), x.values.contiguous()) for x in cache.layers]

    def finish(self, output: Any, feed: dict[str, Any]) -> Any:
        """What Weft's --head makes of the logits."""
        if self.kind == "head":
            every = output.log_softmax(-1, dtype=torch.float32)
            return every.gather(-1, feed["labels"][..., None])[..., 0]
        return output.argmax(-1) if self.kind == "llama" else output


def to_host(x: Any) -> Array:
    """Always a copy, with floats as f32."""
    if isinstance(x, torch.Tensor):
        x = (x.float() if x.is_floating_point() else x).cpu().numpy()
    elif isinstance(x, weft.DeviceArray):
        x = x.numpy()
    return np.array(x, np.int64 if x.dtype == np.int64 else np.float32)


class GpuEngine(ABC):
    def __init__(self, task: GpuTask) -> None:
        self.task = task

    @abstractmethod
    def step(self, index: int) -> Any:
        """The result may be unfinished, and may last only until the next step."""

    @abstractmethod
    def last_values(self) -> Any:
        """The last layer's cache of values, after the last step."""

    def rewind(self) -> None:  # noqa: B027
        """Goes back to before the first step."""

    def close(self) -> None:  # noqa: B027
        """Frees what collection would not."""

    def remarks(self) -> list[str]:
        """What may have slowed it."""
        return []

    def _run_steps(self) -> None:
        for index in range(self.task.work.steps):
            self.step(index)

    def time(self, repeat: int) -> float:
        """The median milliseconds of a step, over that many turns."""
        seconds = []
        for _ in range(repeat):
            self.rewind()
            seconds.append(card.seconds_of(self._run_steps))
        return 1000 * statistics.median(seconds) / self.task.work.steps

    def outputs(self) -> Tensors:
        """Of all steps. A decoder's new cache entries say more than its tokens do."""
        work = self.task.work
        self.rewind()
        results = [to_host(self.step(index)) for index in range(work.steps)]
        outputs = {"results": np.concatenate(results, axis=1)}
        if self.task.kind == "llama":
            outputs["cache"] = to_host(self.last_values())[:, :, work.cached : work.end]
        return outputs


class Weft(GpuEngine):
    def __init__(self, task: GpuTask, int4: bool = False) -> None:
        super().__init__(task)
        work = task.work
        flags: weft.Flags = {"target": "cuda" if task.on_gpu else "cuda-sim"}
        if task.kind == "llama":
            flags |= {"kv_cache": work.capacity, "logits": "last", "head": "argmax"}
        elif task.kind == "head":
            flags["head"] = "logprobs"
        if int4:
            flags["quantize"] = "int4"
        self.copy_seconds = task.twins.copy_seconds
        library, self.compile_seconds = task.twins.compile(flags)
        self._weight_bytes = library.stat().st_size
        self._feeds = [self._feed(span) for span in work.spans]
        self._used_before = card.used_bytes()
        self._session = weft.Session(library)
        chunk = PREFILL_TOKENS // work.batch
        for start in range(0, work.cached, chunk):
            span = slice(start, min(start + chunk, work.cached))
            self._session.run(None, self._feed(span))

    def _feed(self, span: slice) -> dict[str, Any]:
        task = self.task
        feed = task.feed(span, task.work.capacity)
        if task.kind == "llama":
            return feed | {"past_length": np.array(span.start, np.int64)}
        # Inputs on the GPU keep the output there, and an encoder's is large.
        return task.to_device(feed) if task.on_gpu and task.kind == "bert" else feed

    def needed_bytes(self) -> int:
        """For the weights, the cache and the arena."""
        cache = self.task.work.cache_bytes()
        return self._weight_bytes + cache + self._session.get_arena_bytes()

    def held_bytes(self) -> int:
        """Only right until another engine takes or frees memory."""
        return card.used_bytes() - self._used_before

    def time_new_shape(self) -> float:
        """The seconds by which the first run at a new length exceeds the second."""
        work = self.task.work
        length = work.length - 1 if work.length > 1 else 2
        feed = self._feed(slice(work.cached, work.cached + length))
        first, second = (
            card.seconds_of(lambda: self._session.run(None, feed)) for _ in range(2)
        )
        return first - second

    def step(self, index: int) -> Any:
        return self._session.run(None, self._feeds[index])[0]

    def last_values(self) -> Any:
        name = f"present.{self.task.work.model.sizes.layer_count - 1}.value"
        return self._session.run([name], self._feeds[-1])[0]

    def close(self) -> None:
        self._session.close()


class Eager(GpuEngine):
    """With the cache that grows, which lets transformers use flash attention."""

    def __init__(self, task: GpuTask, mask_end: int | None = None) -> None:
        super().__init__(task)
        self._cache: Any = None
        self._feeds = [task.to_device(task.feed(x, mask_end)) for x in task.work.spans]
        # Checking that a mask is all ones would wait for the GPU.
        if np.all(task.inputs.get("attention_mask", 1)):
            for feed in self._feeds:
                feed.pop("attention_mask", None)

    def forward(self, feed: dict[str, Any]) -> Any:
        module = self.task.module
        if self.task.kind == "bert":
            return module(**feed).last_hidden_state
        if self.task.kind == "head":
            return module(feed["input_ids"], use_cache=False).logits
        cache = {CACHE: self._cache}
        return module(**feed, **cache, use_cache=True, logits_to_keep=1).logits

    def _compute(self, feed: dict[str, Any]) -> Any:
        return self.task.finish(self.forward(feed), feed)

    def _empty_cache(self) -> Any:
        return transformers.DynamicCache(config=self.task.module.config)

    def rewind(self) -> None:
        if self.task.kind == "llama":
            self._cache = self._empty_cache()
            for layer, (keys, values) in enumerate(self.task.prefix):
                self._cache.update(keys, values, layer)

    def step(self, index: int) -> Any:
        with torch.inference_mode():
            return self._compute(self._feeds[index])

    def last_values(self) -> Any:
        return self._cache.layers[-1].values

    def reference(self) -> Tensors:
        """The outputs, with a decoder's logits in place of its tokens."""
        outputs = self.outputs()
        if self.task.kind == "llama":
            self.rewind()
            logits = [to_host(self.forward(feed)) for feed in self._feeds]
            outputs["results"] = np.concatenate(logits, axis=1)
        return outputs


class Compiled(Eager):
    """With fixed shapes, a static cache that is just long enough, and CUDA graphs."""

    def __init__(self, task: GpuTask) -> None:
        super().__init__(task, task.work.end)
        if task.kind == "llama":
            config, end = task.module.config, task.work.end
            self._cache = transformers.StaticCache(config=config, max_cache_len=end)
        # On the CPU it is only traced, since Inductor would take minutes.
        how = {"mode": "reduce-overhead"} if task.on_gpu else {"backend": "aot_eager"}
        self._compiled = torch.compile(self._compute, dynamic=False, **how)
        self._counters = torch._dynamo.utils.counters
        self._counters.clear()

    def _empty_cache(self) -> Any:
        """Filling it outside the compiled code marks its addresses as static."""
        self._cache.reset()
        return self._cache

    def step(self, index: int) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return self._compiled(self._feeds[index])

    def remarks(self) -> list[str]:
        graphs = self._counters["stats"]["unique_graphs"]
        skips = self._counters["inductor"]["cudagraph_skips"]
        remark = f"{graphs} compiled graphs, of which {skips} are no CUDA graph"
        return [remark] if graphs != 1 or skips else []

    def close(self) -> None:
        torch.compiler.reset()


def _with_last_logits(source: Path) -> Path:
    """The same decoder, with a head that takes only the last position."""
    model = onnx.load(source, load_external_data=False)
    graph, head = model.graph, model.graph.node[-1]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "end"))
    gather = onnx.helper.make_node("Gather", [head.input[0], "end"], ["last"], axis=1)
    head.input[0] = "last"
    graph.node.insert(len(graph.node) - 1, gather)
    graph.output[-1].type.tensor_type.shape.dim[1].dim_value = 1
    file = source.with_name("last.onnx")
    file.write_bytes(model.SerializeToString())
    return file


class OnnxRuntime(GpuEngine):
    """With all optimisations, and every tensor bound to the GPU's memory beforehand."""

    provider = "CUDAExecutionProvider"

    def __init__(self, task: GpuTask) -> None:
        import onnxruntime

        super().__init__(task)
        if self.provider not in onnxruntime.get_available_providers():
            raise ImportError(f"{self.provider} is not installed")
        work, s, source = task.work, task.work.model.sizes, task.twins.source
        is_decoder = task.kind == "llama"
        self._session = onnxruntime.InferenceSession(
            _with_last_logits(source) if is_decoder else source,
            providers=[self.provider],
        )
        if self.provider not in self._session.get_providers():
            raise RuntimeError(f"{self.provider} did not start")

        def empty(*shape: int) -> Any:
            return torch.empty(shape, dtype=task.module.dtype, device=task.device)

        width = s.width if task.kind == "bert" else s.vocabulary
        self._output = empty(work.batch, 1 if is_decoder else work.length, width)
        self._feeds = [task.to_device(task.feed(span)) for span in work.spans]
        past = [x for pair in task.prefix for x in pair] if is_decoder else []
        names = [f"{i // 2}.{('key', 'value')[i % 2]}" for i in range(len(past))]
        # Each step reads the caches from one of these, and writes them to the other.
        per_position = work.batch * s.kv_heads * s.head_size
        buffers = empty(2, len(past), per_position * work.end)
        self._bindings = []
        for index, span in enumerate(work.spans):
            shape = work.batch, s.kv_heads, span.stop, s.head_size
            flat = buffers[index % 2, :, : per_position * span.stop]
            present = [x.view(shape) for x in flat]
            inputs = {k: x for k, x in self._feeds[index].items() if k != "labels"}
            outputs = {self._session.get_outputs()[-1].name: self._output}
            for name, old, new in zip(names, past, present, strict=True):
                inputs[f"past_key_values.{name}"] = old
                outputs[f"present.{name}"] = new
            self._bindings.append(self._bind(inputs, outputs))
            past = present
        self._present = past

    def _bind(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
        """The tensors must outlive the binding."""
        binding, types = self._session.io_binding(), onnx.TensorProto
        for bind, tensors in (
            (binding.bind_input, inputs),
            (binding.bind_output, outputs),
        ):
            for name, x in tensors.items():
                element = types.BFLOAT16 if x.is_floating_point() else types.INT64
                # It takes no null address, which is what an empty tensor has.
                address = x.data_ptr() or self._output.data_ptr()
                bind(name, x.device.type, 0, element, list(x.shape), address)
        return binding

    def step(self, index: int) -> Any:
        # It has a stream of its own, for which it waits at the end of a run.
        card.synchronize()
        self._session.run_with_iobinding(self._bindings[index])
        return self.task.finish(self._output, self._feeds[index])

    def last_values(self) -> Any:
        return self._present[-1]
