"""NeMo's own `per_feature` normalisation, in float64."""

from typing import Any

import torch
from nemo.collections.asr.parts.preprocessing import features

from voxport.exporters.patches import AttributePatch

_normalize_batch = features.normalize_batch


def _normalize_in_float64(x: torch.Tensor, *arguments: Any, **options: Any) -> tuple[Any, ...]:
    normalised, *statistics = _normalize_batch(x.double(), *arguments, **options)
    return normalised.to(x.dtype), *statistics


FLOAT64_NORMALISATION = AttributePatch(
    features,
    "normalize_batch",
    _normalize_in_float64,
    reason="On digital silence, float32 divides the rounding error of the mean by a deviation of "
    "almost zero, which no other implementation can reproduce.",
)
