"""The registry of models. Each family is one folder, and only this package imports torch."""

from voxport.exporters.campplus import CAMPPLUS
from voxport.exporters.custom.declaration import (
    Frames,
    Whole,
    Windows,
    fbank,
    mel,
    mfcc,
    model_recipe,
    vad_recipe,
)
from voxport.exporters.funasr import FSMN_VAD, SOND, XVECTOR
from voxport.exporters.nemo import MARBLENET, SORTFORMER, STREAMING_SORTFORMER, TITANET
from voxport.exporters.pyannote import SEGMENTATION
from voxport.exporters.silero import SILERO_V4, SILERO_V6
from voxport.exporters.wespeaker import WESPEAKER

__all__ = ["Frames", "Whole", "Windows", "fbank", "mel", "mfcc", "model_recipe", "vad_recipe"]

RECIPES = {
    recipe.name: recipe
    for recipe in (
        *(SEGMENTATION, SILERO_V4, SILERO_V6, CAMPPLUS, WESPEAKER, FSMN_VAD, SOND, XVECTOR),
        *(SORTFORMER, STREAMING_SORTFORMER, MARBLENET, TITANET),
    )
}
DEFAULT_VAD, DEFAULT_STREAMING = SILERO_V6.name, STREAMING_SORTFORMER.name
DEFAULT_SEGMENTATION, DEFAULT_EMBEDDING = SEGMENTATION.name, CAMPPLUS.name
DEFAULTS = {RECIPES[name].contract.task: name for name in (DEFAULT_SEGMENTATION, DEFAULT_EMBEDDING)}
