"""What earlier releases stored, written by their own code, opens with today's."""

import json
import os
import shutil
import subprocess

import pytest

import voxport
from tests.support import PYANNOTE, ROOT, V4, V6, manifest_of
from tests.toolchains.environments import EARLIER_RELEASES
from voxport.converters.rknn import environment as rknn_environment
from voxport.metadata import manifest
from voxport.storage import cache_dir

pytestmark = pytest.mark.slow
RKNN = f"build/{V4}/model.rk3588.rknn"
COMMON_SCRIPT = f"""
import sys, torch, voxport
assert voxport.__version__ != {voxport.__version__!r}
tuned = torch.jit.load(sys.argv[1])
tuned._model.state_dict()["decoder.decoder.2.bias"] += 0.1
tuned.save("tuned.jit")
voxport.export({V4!r}), voxport.export({PYANNOTE!r})
voxport.export({V6!r}, checkpoint="tuned.jit", name="tuned")
voxport.quantize("build/{V4}/model.sequence.onnx", audio="call.wav")
voxport.convert(target_platform="rk3588", out_dir="build/{V4}", toolkit_python=sys.argv[2])
voxport.board_kit({RKNN!r}, out_dir="kit", audio="call.wav")
voxport.vad(["call.wav"], model={V4!r}, out_dir="found", save_segments="clips")
"""
ADDED_IN_6C80DE6 = f"""
voxport.convert("ort", in_model="build/{V4}/model.onnx", out_model="vad.ort")
voxport.board_kit(["vad.ort", "build/{V4}/model.sequence.int8.onnx"], out_dir="cpu-kit")
"""


@pytest.fixture
def run_release(tmp_path, weights, recording, monkeypatch):
    """Runs a script with the voxport of a commit, in the test's working directory."""

    def run(commit, script):
        python, package_directory = EARLIER_RELEASES.ensure_installed(), tmp_path / "packages"
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, "source"], check=True)
        subprocess.run(["git", "-C", "source", "checkout", "--quiet", commit], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", package_directory, "./source"], check=True)
        toolkit_python = rknn_environment.ensure_installed(rknn_environment.DEFAULT_VERSION)
        command = [python, "-c", script, weights(V6), toolkit_python]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(package_directory)}, check=True)

    weights(V4)
    (tmp_path / "cache").mkdir()
    for part in ("downloads", "toolkits", "references"):
        (tmp_path / "cache" / part).symlink_to(cache_dir(part))
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shutil.copy(recording, "call.wav")
    return run


@pytest.mark.parametrize(
    ("commit", "script", "file_count"),
    [("3fb7d14", COMMON_SCRIPT, 8), ("6c80de6", COMMON_SCRIPT + ADDED_IN_6C80DE6, 9)],
    ids=["3fb7d14", "6c80de6"],
)
def test_stored_files_of_a_release_open_and_run(
    cli, board, run_release, tmp_path, commit, script, file_count
):
    run_release(commit, script)
    for folder in (tmp_path / "build").iterdir():
        assert json.loads(manifest.as_json(manifest.read(folder))) == manifest_of(folder)
    # The tuned model's checkpoint is found by the path in its manifest or in the cache.
    verdicts = voxport.verify.verify(audio="call.wav")
    assert [verdict.passed for verdict in verdicts] == [True] * file_count
    assert {voxport.show(verdict.file).model for verdict in verdicts} == {V4, V6, PYANNOTE}

    if commit == "6c80de6":
        assert [verdict.passed for verdict in voxport.verify.verify("cpu-kit")] == [True, True]
        assert voxport.vad("call.wav", model="vad.ort") == voxport.vad("call.wav", model=V4)

    board(tmp_path / "build" / V4 / "model.onnx")
    [kit] = voxport.verify.verify("kit")
    corpora = ["built-in", "audio"] + ["non-speech"] * (commit == "6c80de6")
    assert (kit.passed, [parity.corpus for parity in kit.parity]) == (True, corpora)
    assert min(kit.latency_ms, kit.real_time_factor) > 0
    cli("board-kit", RKNN, "--out-dir", "kit")  # today's kit takes its place
    assert not (tmp_path / "kit/README.txt").exists()
    assert [verdict.passed for verdict in voxport.verify.verify("kit")] == [True]
    result = (tmp_path / "found/call.txt").read_text()
    assert cli("vad", "call.wav", "--model", RKNN).out == result

    # Its results and clips are known for ours, so they give way.
    command = ["vad", "call.wav", "--model", V4, "--out-dir", "found", "--save-segments", "clips"]
    cli(*command)
    assert (tmp_path / "found/call.txt").read_text() == result
    cli(*command, "--pad", 0.01)
    assert len(list(tmp_path.glob("clips/*"))) == len(result.splitlines())
