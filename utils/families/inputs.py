"""Makes a model's inputs at several sizes."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .family import IMAGE_SIZE, MEL_BINS, MEL_FRAMES, VOCABULARY, WIDTH, Family, Variant
from .models import PAD_ID, PAST_NAMES, past_shapes

FIRST_WORD_ID = 3
SAMPLES_PER_FRAME = 10


@dataclass(frozen=True)
class Sizes:
    """The new and cached positions of a batch, and how many of them pad each row."""

    length: int
    past: int
    decoder_length: int
    padding: tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """A tensor, and the labels of its dynamic axes."""

    value: torch.Tensor
    axes: dict[int, str]


# The example differs from the data sets, so that a size frozen by the exporter shows.
EXAMPLE = Sizes(length=9, past=5, decoder_length=5, padding=(0, 2))
DATA_SETS = (
    Sizes(length=13, past=0, decoder_length=7, padding=(0,)),
    Sizes(length=7, past=4, decoder_length=6, padding=(0, 2, 5)),
)

BATCH = {0: "batch_size"}
SEQUENCE = BATCH | {1: "sequence_length"}


def make_inputs(family: Family, variant: Variant, sizes: Sizes) -> dict[str, Input]:
    if family.kind == "decoder":
        return decoder_inputs(family, variant, sizes)
    batch = len(sizes.padding)
    mask = left_padded_mask(sizes.length, sizes.padding).flip(1)
    text = {
        "input_ids": Input(token_ids(mask), SEQUENCE),
        "attention_mask": Input(mask, SEQUENCE),
    }
    decoder_ids = Input(
        token_ids(torch.ones(batch, sizes.decoder_length)),
        BATCH | {1: "decoder_sequence_length"},
    )
    match family.kind:
        case "encoder":
            return text
        case "encoder-decoder":
            return text | {"decoder_input_ids": decoder_ids}
        case "speech":
            features = Input(torch.randn(batch, MEL_BINS, MEL_FRAMES), BATCH)
            # With no mask the decoder calls torch.diff, which TorchScript lacks.
            decoder_mask = Input(torch.ones_like(decoder_ids.value), decoder_ids.axes)
            return {
                "input_features": features,
                "decoder_input_ids": decoder_ids,
                "decoder_attention_mask": decoder_mask,
            }
        case "vision":
            return {
                "pixel_values": Input(
                    torch.randn(batch, 3, IMAGE_SIZE, IMAGE_SIZE), BATCH
                )
            }
        case "audio":
            samples = torch.randn(batch, SAMPLES_PER_FRAME * (sizes.length + 1))
            return {"input_values": Input(samples, BATCH | {1: "samples"})}
        case "block":
            return block_inputs(variant, sizes)


def block_inputs(variant: Variant, sizes: Sizes) -> dict[str, Input]:
    # TorchScript freezes the length inside torch.nn.MultiheadAttention.
    frozen = variant.exporter == "torchscript"
    length, axes = (EXAMPLE.length, BATCH) if frozen else (sizes.length, SEQUENCE)
    mask = left_padded_mask(length, sizes.padding).flip(1)
    return {
        "hidden_states": Input(torch.randn(*mask.shape, WIDTH), axes),
        "attention_mask": Input(mask, axes),
    }


def decoder_inputs(family: Family, variant: Variant, sizes: Sizes) -> dict[str, Input]:
    past = sizes.past if variant.cache else 0
    mask = left_padded_mask(past + sizes.length, sizes.padding)
    mask_axes = BATCH | {1: "total_sequence_length"} if variant.cache else SEQUENCE
    inputs = {
        "input_ids": Input(token_ids(mask[:, past:]), SEQUENCE),
        "attention_mask": Input(mask, mask_axes),
    }
    if family.takes_positions:
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        inputs["position_ids"] = Input(positions[:, past:].contiguous(), SEQUENCE)
    if variant.cache:
        for name, (_, heads, _, size) in zip(
            PAST_NAMES, past_shapes(family, variant), strict=True
        ):
            value = torch.randn(len(sizes.padding), heads, past, size)
            inputs[name] = Input(value, BATCH | {2: "past_sequence_length"})
    return inputs


def left_padded_mask(length: int, padding: tuple[int, ...]) -> torch.Tensor:
    return (torch.arange(length) >= torch.tensor(padding)[:, None]).long()


def token_ids(mask: torch.Tensor) -> torch.Tensor:
    return torch.randint(FIRST_WORD_ID, VOCABULARY, mask.shape).masked_fill(
        mask == 0, PAD_ID
    )
