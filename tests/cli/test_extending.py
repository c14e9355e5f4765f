"""A model and a target are each one folder, and one entry in a registry."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, V6


def register(package, kind, folder, name, before):
    shutil.copytree(ROOT / "tests/extensions" / folder, package / kind / folder)
    registry = package / kind / "__init__.py"
    head, tail = registry.read_text().split("\n\n", 1)
    assert tail.count(before) == 1
    entry = f"from voxport.{kind}.{folder} import {name}"
    registry.write_text("\n".join([head, entry, tail.replace(before, f"{before[:-1]}, {name})")]))


@pytest.fixture
def voxport(tmp_path):
    package = shutil.copytree(ROOT / "voxport", tmp_path / "voxport")
    register(package, "exporters", "toy_model", "LOUDNESS", "MARBLENET, TITANET)")
    register(package, "converters", "toy_target", "GZIP", "OPENVINO, RKNN)")

    def run(*words):
        command = [sys.executable, "-m", "voxport", *map(str, words)]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return run


def test_a_new_model_and_a_new_target_work_in_every_command(voxport, copy_of, recording, tmp_path):
    (tmp_path / "gain.txt").write_text("200")
    voxport("export", "loudness", "--checkpoint", "gain.txt", "--name", "loudness")
    copy_of(V6)
    assert voxport("convert", "gzip").count("pass") == 4
    listed = {model["name"]: model for model in json.loads(voxport("list", "--json"))}
    assert (listed["loudness"]["task"], listed[V6]["targets"][-1]) == ("voice activity", "gzip")
    for model in ("loudness", V6):
        files = [f"build/{model}/model.{suffix}" for suffix in ("onnx", "gz")]
        plain, packed = (voxport("vad", recording, "--model", file) for file in files)
        assert plain == packed != ""
        [verdict] = json.loads(voxport("verify", files[1], "--json"))["files"]
        assert (verdict["passed"], verdict["recorded"]) == (True, False)
    assert "frame_samples=320" in voxport("show", "build/loudness/model.gz")
    assert "model.gz" in voxport("bench", "build/loudness", "--seconds", 1, "--rounds", 1)
    assert "onnxruntime, unpacked" in (tmp_path / "build/loudness/README.md").read_text()
