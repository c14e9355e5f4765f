"""Speech models from PyTorch to ONNX, int8 and Rockchip NPUs, checked on real speech."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from voxport.errors import GateError, InputError, VoxportError

if TYPE_CHECKING:
    from voxport import metadata, verify
    from voxport.commands.bench import bench
    from voxport.commands.board_kit import board_kit
    from voxport.commands.convert import convert
    from voxport.commands.diarize import DiarizationStream, diarize, speaker_probabilities
    from voxport.commands.doctor import doctor
    from voxport.commands.embed import embed
    from voxport.commands.export import export
    from voxport.commands.features import FeatureStream, features, padded
    from voxport.commands.list_models import list_models as list
    from voxport.commands.quantize import quantize
    from voxport.commands.score import score
    from voxport.commands.show import show
    from voxport.commands.vad import VadStream, vad
    from voxport.io.recording import Recording
    from voxport.spans import Cue, Segment, Turn

__all__ = [
    "Cue",
    "DiarizationStream",
    "FeatureStream",
    "GateError",
    "InputError",
    "Recording",
    "Segment",
    "Turn",
    "VadStream",
    "VoxportError",
    "bench",
    "board_kit",
    "convert",
    "diarize",
    "doctor",
    "embed",
    "export",
    "features",
    "list",
    "metadata",
    "padded",
    "quantize",
    "score",
    "show",
    "speaker_probabilities",
    "vad",
    "verify",
]
__version__ = "0.3.0"

# Each of these libraries reports usage home unless told otherwise before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PYANNOTE_METRICS_ENABLED"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that starting the command line loads no numerical library.
_MODULES = {
    **dict.fromkeys(("FeatureStream", "padded"), "commands.features"),
    **dict.fromkeys(("DiarizationStream", "speaker_probabilities"), "commands.diarize"),
    **dict.fromkeys(("Cue", "Segment", "Turn"), "spans"),
    "Recording": "io.recording",
    "VadStream": "commands.vad",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'voxport' has no attribute {name!r}")
    if name in ("metadata", "verify"):
        return import_module(f"voxport.{name}")
    name = "list_models" if name == "list" else name
    return getattr(import_module(f"voxport.{_MODULES.get(name, f'commands.{name}')}"), name)


def __dir__() -> Sequence[str]:
    return __all__
