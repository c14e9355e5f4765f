"""FunASR's own front end, for the reference models."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from funasr.frontends.wav_frontend import WavFrontend

from voxport.exporters import torch_models
from voxport.io.configuration import section


def funasr_features(
    config: Mapping[str, Any], origin: Path
) -> Callable[[torch.Tensor], torch.Tensor]:
    """From [N, samples] to [N, frames, width], without dither and before any CMVN."""
    settings = section(config, "frontend_conf", origin) | {"dither": 0.0, "cmvn_file": None}
    front_end = torch_models.build(WavFrontend, settings, origin)
    return lambda samples: front_end(samples, [samples.shape[1]] * len(samples))[0]
