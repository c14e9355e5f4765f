import json

import numpy as np
import onnx
import pytest
import torch
from funasr.models.campplus.model import CAMPPlus

import voxport
from benchmarks.peer_scripts import sherpa_diarizer
from tests import wrong_files as w
from tests.support import (
    CAMPPLUS,
    PYANNOTE,
    manifest_of,
    run_in_oldest_onnxruntime,
    shared_clips,
)
from voxport.build.opening import open_model


@pytest.mark.parametrize(("name", "limit"), [("model.onnx", 0.9999), ("model.int8.onnx", 0.99)])
def test_samples_give_funasrs_embedding_at_any_length(campplus, campplus_checkpoint, name, limit):
    original, model = CAMPPlus().eval(), open_model(campplus / name)
    original.load_state_dict(torch.load(campplus_checkpoint, "cpu", weights_only=True))
    lengths = (1600, 4001, 16_000, 32_240, 32_400, 64_999, 200_000, 480_000)
    for path, length in zip(shared_clips(), lengths, strict=True):
        samples = voxport.Recording(path).read(16_000)[-length:]
        with torch.no_grad():
            theirs = original.inference([samples], device="cpu")[0][0]["spk_embedding"][0].numpy()
        [ours] = model.outputs(samples[None, None])
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= limit


@pytest.mark.parametrize("name", ["model.onnx", "model.int8.onnx"])
def test_sherpa_onnx_diarizes_with_our_files(built, campplus, recording, speech, name):
    diarize = sherpa_diarizer(built(PYANNOTE) / name, campplus / name, num_clusters=2)
    turns = [voxport.Turn(*turn) for turn in diarize(speech)]
    assert voxport.score(recording.with_suffix(".rttm"), {"sample": turns}).total.der < 0.2


def test_the_int8_file_computes_its_last_blocks_in_integers(campplus):
    layers = manifest_of(campplus)["files"]["model.int8.onnx"]["layers"]
    integer = [name for name, encoding in layers.items() if encoding == "int8 arithmetic"]
    assert len(integer) > 30
    assert not any(name.startswith("head.") for name in integer)


def test_both_files_pass_in_the_oldest_onnxruntime(campplus):
    done = run_in_oldest_onnxruntime("verify", campplus, "--json")
    assert [file["passed"] for file in json.loads(done.stdout)["files"]] == [True, True]


WRONG = {
    "a mask lost": (
        "model.onnx",
        w.weights("xvector.block2.tdnnd3.cam_layer.linear2.weight", lambda x, _: 0 * x),
        "cosine",
    ),
    "the top bands lost": ("model.int8.onnx", w.without_bands(76, 80), "cosine"),
    "a layer dropped": ("model.int8.onnx", w.dropped(["Sigmoid"], 20), "cosine"),
    "the wrong window": (
        "model.int8.onnx",
        w.metadata(window_type="hamming"),
        "window_type=hamming",
    ),
    "no normalisation": ("model.onnx", w.metadata(feature_normalize_type="none"), "cosine"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_fails(campplus, tmp_path, name):
    file, fault, cause = WRONG[name]
    w.assert_fails(campplus / file, fault, cause, tmp_path)


def test_a_file_that_sherpa_onnx_would_misread_fails_for_it(campplus, tmp_path):
    bare = campplus / "model.onnx", w.metadata(feature_normalize_type=None), tmp_path
    assert "sherpa-onnx would misread it" in (verdict := w.verdict_of(*bare)).notes[0]
    assert verdict.passed
    verdict = w.verdict_of(*bare, consumer="sherpa-onnx")
    assert {failure.rule for failure in verdict.failures} == {"error", "consumer"}
    assert verdict.parity[0].min_cosine < 0.9


def test_another_models_checkpoint_is_refused(refusal, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "a.pt")
    error = refusal("export", CAMPPLUS, "--checkpoint", tmp_path / "a.pt", "--out-dir", tmp_path)
    assert "not a CAM++ checkpoint" in error


def test_it_runs_wholly_on_an_rk3588s_npu(campplus, tmp_path):
    target = {"in_model": campplus / "model.onnx", "out_model": tmp_path / "a.rknn"}
    [verdict] = voxport.convert(target_platform="rk3588", **target)
    assert verdict.parity[0].min_cosine > 0.999
    assert not verdict.compilation.cpu_operators


def test_the_hubs_segmentation_runs_in_sherpa_onnx_once_repaired(
    published, campplus, speech, tmp_path
):
    file = voxport.metadata.repair(published(PYANNOTE, "hub's fp32"), out_model=tmp_path / "a.onnx")
    turns = sherpa_diarizer(file, campplus / "model.onnx", num_clusters=2)(speech)
    assert {speaker for _, _, speaker in turns} == {"0", "1"}


def test_verify_checks_a_fixed_shape_file_at_its_shape(cli, campplus, tmp_path):
    model = onnx.load(campplus / "model.onnx")
    for dimension, size in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (1, 148, 80), strict=True
    ):
        dimension.dim_value = size
    onnx.save(model, path := tmp_path / "fixed.onnx")
    output = cli("verify", path, "--against", campplus / "model.onnx", "--json").out
    assert json.loads(output)["files"][0]["parity"][0]["min_cosine"] > 0.9999
