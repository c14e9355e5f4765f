"""The files in the hands of those who load them."""

import json

import numpy as np
import onnx
import pytest
import sherpa_onnx
import soundfile

from tests.support import (
    MODELS,
    PYANNOTE,
    V4,
    V6,
    files_of,
    run_in_oldest_onnxruntime,
)
from voxport.build.opening import open_model
from voxport.metadata import onnx_file


@pytest.mark.parametrize("name", ["model.onnx", "model.int8.onnx"])
@pytest.mark.parametrize("model", [V4, V6])
def test_sherpa_onnx_finds_the_speech(built, recording, model, name):
    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = str(built(model) / name)
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)
    samples, rate = soundfile.read(recording, dtype="float32")
    for start in range(0, len(samples), 512):
        detector.accept_waveform(samples[start : start + 512])
    detector.flush()
    heard = np.zeros(len(samples), bool)
    while not detector.empty():
        heard[detector.front.start :][: len(detector.front.samples)] = True
        detector.pop()
    # By the recording's labels, nobody speaks before 6.69 s, and someone nearly always after 7.55.
    assert heard[: 6 * rate].mean() < 0.1
    assert heard[8 * rate :].mean() > 0.95


@pytest.mark.parametrize(("model", "name"), [(m, name) for m in MODELS for name in files_of(m)])
def test_files_are_plain_opset_13(built, model, name):
    graph = onnx.load(built(model) / name)
    onnx.checker.check_model(graph)
    assert (onnx_file.describe(graph).opset, graph.ir_version) == (13, 7)
    assert not {node.op_type for node in graph.graph.node} & {"If", "Loop", "Scan"}
    extensions = {node.op_type for node in graph.graph.node if node.domain}
    assert extensions <= ({"DynamicQuantizeLSTM"} if "int8" in name else set())


@pytest.mark.parametrize(
    ("model", "name", "tensors"),
    [
        (
            V4,
            "model.onnx",
            "x[batch,512] h[2,batch,64] c[2,batch,64] "
            "prob[batch,1] new_h[2,batch,64] new_c[2,batch,64]",
        ),
        (
            V4,
            "model.8k.onnx",
            "input[batch,256] sr[] h[2,batch,64] c[2,batch,64] "
            "output[batch,1] hn[2,batch,64] cn[2,batch,64]",
        ),
        (
            V4,
            "model.sequence.onnx",
            "x[frames,512] h[2,1,64] c[2,1,64] prob[frames,1] new_h[2,1,64] new_c[2,1,64]",
        ),
        (
            V6,
            "model.onnx",
            "input[batch,576] state[2,batch,128] sr[] output[batch,1] stateN[2,batch,128]",
        ),
        (
            V6,
            "model.8k.onnx",
            "input[batch,288] state[2,batch,128] sr[] output[batch,1] stateN[2,batch,128]",
        ),
        (PYANNOTE, "model.onnx", "x[N,1,T] y[N,frames,7]"),
        (PYANNOTE, "model.sequence.onnx", "x[1,1,T] y[windows,589,7]"),
    ],
)
def test_tensors(built, model, name, tensors):
    signature = onnx_file.describe(onnx.load(built(model) / name)).signature
    found = (
        f"{t.name}[{','.join(map(str, t.shape))}]" for t in signature.inputs + signature.outputs
    )
    assert " ".join(found) == tensors


def test_segmentation_metadata(cli, built):
    shown = json.loads(cli("show", built(PYANNOTE) / "model.int8.onnx", "--json").out)
    assert shown["sherpa_onnx_unmet"] == []
    assert (
        shown["file"]["metadata"].items()
        >= {
            "model_type": PYANNOTE,
            "version": "1",
            "license": "MIT",
            "sample_rate": "16000",
            "window_size": "160000",
            "receptive_field_size": "991",
            "receptive_field_shift": "270",
            "num_speakers": "3",
            "powerset_max_classes": "2",
            "num_classes": "7",
        }.items()
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_sequence_form_gives_what_the_single_form_does(built, recording, model):
    samples = soundfile.read(recording, dtype="float32")[0][:300_001]
    samples[200_000:] += 0.2  # a DC offset that only some windows see
    single, sequence = (
        open_model(built(model) / name) for name in ("model.onnx", "model.sequence.onnx")
    )
    assert sequence.sequence
    np.testing.assert_allclose(sequence.outputs(samples), single.outputs(samples), atol=2e-4)


def test_the_segmentation_sequence_form_returns_whole_windows_only(built):
    runner = open_model(built(PYANNOTE) / "model.sequence.onnx").runner
    for samples, windows in ((160_000, 1), (175_999, 1), (176_000, 2)):
        assert runner.run([np.zeros((1, 1, samples), np.float32)])[0].shape == (windows, 589, 7)


@pytest.mark.parametrize("model", MODELS)
def test_every_file_passes_in_the_oldest_onnxruntime(built, model):
    done = run_in_oldest_onnxruntime("verify", built(model), "--json")
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["files"]) == len(files_of(model))
