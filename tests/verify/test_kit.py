"""Kits of files that run here. tests/runtime/test_board.py has those for an NPU."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import voxport
from tests.support import PYANNOTE, ROOT, V4, V6, scale_weight, snapshot
from voxport.storage import sha256_of

INT8 = "model.sequence.int8.onnx"


@pytest.fixture(scope="module")
def packed(cli, built, tmp_path_factory):
    """Two models whose files have the same name."""
    kit = tmp_path_factory.mktemp("kits") / "my kit"
    cli("board-kit", built(V4) / INT8, built(V6) / INT8, "--out-dir", kit)
    return kit


@pytest.fixture
def kit(packed, tmp_path):
    return Path(shutil.copytree(packed, tmp_path / packed.name))


def edit_index(kit, change):
    change(index := json.loads((kit / "kit.json").read_text()))
    (kit / "kit.json").write_text(json.dumps(index))


def test_the_readmes_commands_install_check_and_run(cli, kit, recording, tmp_path):
    """pip finds the dependencies, but no voxport and no torch, in a directory of links."""
    (borrowed := tmp_path / "borrowed").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"voxport|__editable__|torch|pyannote|pip\b", path.name):
            (borrowed / path.name).symlink_to(path)
    environment = os.environ | {
        "PYTHONPATH": str(borrowed),
        "PIP_NO_COMPILE": "0",  # which is how pip spells --no-compile
        "VOXPORT_CACHE": str(tmp_path / "cache"),
    }

    def shell(text):
        command = ["bash", "-euc", text]
        done = subprocess.run(command, cwd=kit, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    blocks = re.findall(r"```sh\n(.*?)```", (kit / "README.md").read_text(), re.S)
    _, checked, ran = map(shell, blocks)
    for model in (V4, V6):
        assert f"{model}/{INT8}" in checked
        assert (kit / model / "LICENSE").is_file()
    assert len(re.findall(r"latency [\d.]+ ms a call .*real-time factor \d", checked)) == 2
    assert ran == "".join(cli("vad", recording, "--model", kit / m / INT8).out for m in (V4, V6))

    # That voxport has no source tree, and still makes the same wheel.
    [wheel] = kit.glob("*.whl")
    script = "from voxport.build.wheel import own_wheel as w; open('again', 'wb').write(w()[1])"
    shell(f'.venv/bin/python -c "{script}"')
    assert (kit / "again").read_bytes() == wheel.read_bytes()


@pytest.mark.slow
def test_the_manual(run_page, built, tmp_path):
    run_page("kit.md", built(V4), built(V6))
    assert (tmp_path / "kit" / V4 / "model.int8.onnx").exists()


def test_the_wheel_holds_every_file_of_the_package(packed):
    folders = ["voxport", "converters", "exporters", "metadata", "verify"]
    tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).split()
    wanted = {f"voxport/{name.removeprefix('voxport/')}" for name in tracked}
    with zipfile.ZipFile(next(packed.glob("*.whl"))) as wheel:
        assert wanted - {*wheel.namelist()} == {f"voxport/{name}" for name in folders[1:]}


def test_a_kit_holds_the_very_samples_even_over_full_scale(built, speech, tmp_path):
    exact, loud = built(V6) / "model.sequence.onnx", speech / np.abs(speech).max() * 1.5
    soundfile.write(audio := tmp_path / "loud.wav", loud, 16_000, "FLOAT")
    kit = voxport.board_kit(exact, against=exact, audio=audio, out_dir=tmp_path / "kit")
    [verdict] = voxport.verify.verify(kit)
    assert [parity.max_error for parity in verdict.parity] == [0, 0, 0]


def test_one_wrong_file_fails_the_kit(cli, refusal, copy_of, built, tmp_path):
    scale_weight(wrong := copy_of(V4) / "model.sequence.onnx", "lstm.1.recurrent", 0)
    kit = voxport.board_kit([built(V6) / INT8, wrong], out_dir=tmp_path / "kit")
    assert [verdict.passed for verdict in voxport.verify.verify(kit)] == [True, False]
    assert f"{V4}/model.sequence.onnx is off by" in refusal("verify", kit, code=1)


def test_an_fp32_window_is_excused_only_by_the_references_stored_noise(built, tmp_path):
    kit = voxport.board_kit(built(PYANNOTE) / "model.sequence.onnx", out_dir=tmp_path / "kit")
    index = json.loads((kit / "kit.json").read_text())
    clips = index["files"][0]["corpora"]["built-in"]
    clip = max(clips, key=lambda clip: max(clip.get("noise", {}).values(), default=0))
    window, noise = max(clip["noise"].items(), key=lambda pair: pair[1])
    assert noise > 2e-4

    # Whichever way this CPU rounds, that window is now over the limit.
    arrays = dict(np.load(kit / "speech.npz"))
    arrays[clip["expected"]][int(window), 0] += 1e-3
    np.savez(kit / "speech.npz", **arrays)
    edit_index(kit, lambda index: index["files"][0].update(corpora={"built-in": [clip]}))
    [verdict] = voxport.verify.verify(kit)
    assert (verdict.passed, verdict.parity[0].unstable_windows) == (True, 1)
    edit_index(kit, lambda index: index["files"][0]["corpora"]["built-in"][0].pop("noise"))
    assert not voxport.verify.verify(kit)[0].passed


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda kit: (kit / V6 / INT8).write_bytes(b"x"), "does not match its hash"),
        (lambda kit: (kit / V6 / INT8).unlink(), "not a whole kit"),
        (lambda kit: np.savez(kit / "speech.npz"), "not a whole kit"),
        (lambda kit: (kit / "kit.json").write_text("{"), "not a whole kit"),
        (lambda kit: edit_index(kit, lambda i: i.update(files=[])), "not a whole kit"),
        (lambda kit: edit_index(kit, lambda i: i["files"][0].update(model="../a")), "not a whole"),
        (lambda kit: edit_index(kit, lambda i: i.update(format_version=3)), "a newer voxport"),
    ],
)
def test_a_damaged_kit_is_refused(refusal, kit, harm, cause):
    harm(kit)
    assert cause in refusal("verify", kit)


def test_a_new_kit_replaces_only_the_old_kits_files(cli, refusal, built, kit):
    (kit / "notes.txt").write_text("mine")
    (kit / INT8).write_text("mine too")
    before = snapshot(kit)
    assert "not the kit's own" in refusal("board-kit", built(V6) / INT8, "--out-dir", kit)
    assert "holds the files to pack" in refusal("board-kit", kit / V6 / INT8, "--out-dir", kit)
    assert "does not exist" in refusal("board-kit", built(V6) / INT8, "a.onnx", "--out-dir", kit)
    assert snapshot(kit) == before
    (kit / INT8).unlink()
    cli("board-kit", built(V6) / INT8, "--out-dir", kit)
    assert sha256_of(kit / INT8) == sha256_of(built(V6) / INT8)
    assert (kit / "notes.txt").exists()
    assert not [path for path in kit.iterdir() if path.is_dir()]
