"""FunASR's models with real weights in OpenVINO and in ORT format. test_sond.py has the others."""

import pytest

import voxport
from tests.support import PYANNOTE, assert_converts


@pytest.mark.parametrize("target", ["openvino", "ort"])
def test_fsmn_converts(fsmn, fsmn_checkpoint, tmp_path, target):
    assert_converts(fsmn / "model.onnx", target, tmp_path, fsmn_checkpoint)


@pytest.mark.parametrize("target", ["openvino", "ort"])
def test_campplus_converts_and_diarizes(campplus, campplus_checkpoint, recording, tmp_path, target):
    """The gate gives it inputs from 0.2 s on, which is less than its pooling kernel."""
    path = assert_converts(campplus / "model.onnx", target, tmp_path, campplus_checkpoint)
    ours, wanted = (
        voxport.diarize(recording, model=campplus.parent / PYANNOTE, embedding=embedding)
        for embedding in (path, campplus / "model.onnx")
    )
    assert ours == wanted != []
