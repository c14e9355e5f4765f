"""WeSpeaker's ResNet34 as sherpa-onnx publishes it. Put the ONNX file beside this recipe."""

from pathlib import Path

from voxport.exporters import Whole, fbank, model_recipe

RECIPE = model_recipe(
    "wespeaker-onnx",
    task="embedding",
    weights=Path(__file__).with_name("wespeaker-resnet34-256.onnx"),
    front_end=fbank(window_type="hamming"),
    normalize="mean",
    feed=Whole(),
    author="WeSpeaker",
    licence="CC-BY-4.0",
)
