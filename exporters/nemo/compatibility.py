"""The patches with which NeMo 3.0 imports and builds its models on current libraries."""

from lightning.pytorch import loggers

from voxport.exporters.patches import AttributePatch, ModulePatch
from voxport.exporters.tracing import EAGER_SCRIPT

NO_TELEMETRY = ModulePatch(
    "nemo.lightning.one_logger_callback",
    {"OneLoggerNeMoCallback": object},
    reason="This module is NVIDIA's telemetry, and its dependencies end at Python 3.13.",
)
NO_NEPTUNE_LOGGER = AttributePatch(
    loggers,
    "NeptuneLogger",
    None,
    reason="NeMo imports this training logger, which Lightning has removed.",
)
PATCHES = (EAGER_SCRIPT, NO_TELEMETRY, NO_NEPTUNE_LOGGER)
