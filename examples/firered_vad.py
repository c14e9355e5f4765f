"""FireRedVAD's streaming ONNX file. Put it and its cmvn.ark beside this recipe.

Both are in pretrained_models/onnx_models of https://github.com/FireRedTeam/FireRedVAD.
"""

from pathlib import Path

from voxport.exporters import Frames, fbank, model_recipe

HERE = Path(__file__).parent

RECIPE = model_recipe(
    "firered-vad",
    task="voice activity",
    weights=HERE / "fireredvad_stream_vad_with_cache.onnx",
    front_end=fbank(window_type="povey", cmvn=HERE / "cmvn.ark"),
    feed=Frames(32, states={"caches_in": (8, 1, 128, 19)}),
    author="FireRedTeam",
    licence="Apache-2.0",
)
