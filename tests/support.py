import fnmatch
import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
import soundfile
from onnx import numpy_helper

import voxport
from voxport.converters import TARGETS
from voxport.exporters.torch_archive import read_arrays
from voxport.graph import Graph
from voxport.signature import Signature, Tensor
from voxport.verify.recordings import built_in_recording

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
V4, V6, PYANNOTE = "silero-vad-v4", "silero-vad-v6", "pyannote-segmentation-3.0"
CAMPPLUS, WESPEAKER = "campplus", "wespeaker-resnet34"
OFFICIAL = f"test-models/{PYANNOTE}/pytorch_model.bin"
MODELS = [V4, V6, PYANNOTE]
ONNX_FILES = ["model.onnx", "model.int8.onnx", "model.sequence.onnx", "model.sequence.int8.onnx"]
FILES_8K = ["model.8k.onnx", "model.8k.int8.onnx"]


def files_of(model):
    """What `export` and `quantize` write for a stock model."""
    return ONNX_FILES + FILES_8K * (model in (V4, V6))


def unavailable(reason):
    """For weights that the pinned sources should give."""
    (pytest.fail if os.environ.get("VOXPORT_REQUIRE_WEIGHTS") == "1" else pytest.skip)(reason)


def shared(path):
    if not SHARED.is_dir():
        pytest.skip("there is no ../shared folder")
    if not (SHARED / path).exists():
        unavailable(f"../shared/{path} is missing")
    return SHARED / path


def in_new_process(*arguments, python_options=(), module="voxport", **environment):
    return subprocess.run(
        [sys.executable, *python_options, "-m", module, *map(str, arguments)],
        env={**os.environ, **{key: str(value) for key, value in environment.items()}},
        capture_output=True,
        text=True,
        check=False,
    )


def imports_of(*arguments):
    """The top-level packages that a command loads. The command must succeed."""
    done = in_new_process(*arguments, python_options=["-X", "importtime"])
    assert done.returncode == 0, done.stderr[-2000:]
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().split(".")[0] for line in lines}


def run_in_oldest_onnxruntime(*arguments):
    return in_new_process(*arguments, module="tests.toolchains.oldest_onnxruntime", PYTHONPATH=ROOT)


def shared_clips():
    """Eight meetings with their labels. The built-in corpus's archive holds the same ones."""
    if SHARED.is_dir():
        return sorted(path.with_suffix(".wav") for path in shared("audio").glob("*.rttm"))
    names = ("dev00", "dev01", "trn00", "trn03", "trn05", "trn07", "trn09", "tst00")
    return [*map(built_in_recording, names)]


def encode(path, samples, rate=16_000, codec="aac", video=False, delay=0, lost=(0, 0)):
    """Mono audio in any container, perhaps beside a picture that starts `delay` seconds sooner.
    The packets between the times in `lost` are left out."""
    if path.suffix == ".mp3" and lost == (0, 0):  # PyAV 19 writes a wrong encoder delay
        soundfile.write(path, samples, rate)
        return path
    with av.open(str(path), "w") as file:
        if video:
            picture = file.add_stream("mpeg4", rate=1, width=16, height=16)
        if samples is not None:
            track = file.add_stream(codec, rate=rate, layout="mono")
        if video:
            file.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")) + picture.encode())
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate, frame.pts, frame.time_base = rate, delay * rate, Fraction(1, rate)
            packets = track.encode(frame) + track.encode()
            file.mux([p for p in packets if not lost[0] <= p.pts * p.time_base < lost[1]])
    return path


def read_silero_state(path, head_bias_offset=0.0):
    """A TorchScript file's state_dict. A nonzero offset imitates fine-tuning."""
    import torch

    state = {key: torch.tensor(array) for key, array in read_arrays(path).items()}
    [head_bias] = fnmatch.filter(state, "_model.decoder.decoder.?.bias")
    state[head_bias] += head_bias_offset
    return state


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def scale_weight(path, name, factor):
    model = onnx.load(path)
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    tensor.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), name)
    )
    onnx.save(model, path)


def with_metadata(source, target, **changes):
    """A copy with these keys set, or removed where the value is None."""
    model = onnx.load(source)
    merged = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {k: v for k, v in merged.items() if v is not None})
    onnx.save(model, target)
    return target


def assert_converts(model, target, folder, checkpoint):
    """Returns the new file, which has passed the gate on speech."""
    path = folder / f"converted{TARGETS[target].suffix}"
    [verdict] = voxport.convert(target, in_model=model, out_model=path, checkpoint=checkpoint)
    assert (verdict.passed, verdict.parity[0].corpus) == (True, "built-in")
    assert voxport.show(path).model == voxport.show(model).model
    return path


def small_network(path, last="Relu", shape=(1, 8, 16, 16)):
    """A model that voxport does not know."""
    random, g = np.random.default_rng(0), Graph()
    x = g.op("Relu", g.op("Conv", "image", random.normal(0, 0.1, (32, 8, 3, 3))))
    y = g.op(last, g.op("Conv", x, random.normal(0, 0.1, (32, 32, 3, 3))))
    signature = Signature((Tensor("image", shape),), (Tensor("y", ("n", "c", "h", "w")),))
    onnx.save(g.finish(signature, [y]), path)
    return path
