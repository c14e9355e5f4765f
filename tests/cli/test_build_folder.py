import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch

import voxport
from tests.support import (
    MODELS,
    PYANNOTE,
    V4,
    V6,
    files_of,
    imports_of,
    in_new_process,
    manifest_of,
    read_silero_state,
    scale_weight,
    snapshot,
)
from voxport.build import keys
from voxport.exporters.silero import v4


@pytest.fixture
def changed_exporter(monkeypatch):
    """As if voxport's code had been edited."""
    monkeypatch.setattr(keys, "code_fingerprint", lambda: "edited")


@pytest.mark.parametrize("model", MODELS)
def test_the_manifest_card_and_licence_describe_the_files(built, model):
    folder = built(model)
    files = manifest_of(folder)["files"]
    assert {path.name for path in folder.iterdir()} == {
        *files_of(model),
        "manifest.json",
        "README.md",
        "LICENSE",
    }
    for name in files_of(model):
        assert files[name]["sha256"] == hashlib.sha256((folder / name).read_bytes()).hexdigest()
        assert f"| {name} |" in (folder / "README.md").read_text()
    assert (folder / "LICENSE").read_text().startswith("MIT License\n\nCopyright")
    assert ("rebuilt from the hub's ONNX" in (folder / "README.md").read_text()) == (
        model == PYANNOTE
    )


def test_a_second_run_changes_nothing_and_loads_no_torch(copy_of):
    [out_dir] = {copy_of(model).parent for model in MODELS}
    before = snapshot(out_dir)
    for command in (["export", "all"], ["quantize"]):
        assert not imports_of(*command, "--out-dir", out_dir) & {"torch", "onnx"}
    assert snapshot(out_dir) == before


def test_changed_code_rebuilds_and_keeps_what_still_holds(cli, copy_of, changed_exporter):
    folder = copy_of(V4)
    assert f"Exporting {folder}" in cli("export", V4, "--out-dir", folder.parent).err
    # The same bytes came out, so what was derived from them still holds.
    assert set(manifest_of(folder)["files"]) == set(files_of(V4))


def test_a_change_to_any_source_file_makes_a_build_out_of_date(tmp_path):
    package = shutil.copytree(Path(voxport.__file__).parent, tmp_path / "voxport")
    script = "from voxport.build.keys import build_key; print(build_key([]))"

    def key():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    seen = [key()]
    assert key() == seen[0]
    for name in ("runtime/runner.py", "verify/scoring.py", "commands/added.py"):
        with (package / name).open("a") as file:
            file.write("# edited\n")
        seen.append(key())
    assert len({*seen}) == len(seen)


def test_a_folder_names_no_path_and_no_recording(cli, weights, speech, tmp_path):
    (private := tmp_path / "private").mkdir()
    torch.save(read_silero_state(weights(V6), 0.1), checkpoint := private / "private.pt")
    soundfile.write(audio := private / "private.wav", speech[::-1], 16_000)
    cli("export", V6, "--checkpoint", checkpoint, "--name", "mine", "--out-dir", tmp_path)
    # The checkpoint is needed again for the new recording, and only the cache knows where it is.
    cli("quantize", (folder := tmp_path / "mine") / "model.sequence.onnx", "--audio", audio)
    assert not [path for path, content in snapshot(folder).items() if b"private" in content]


def test_a_manifest_with_a_path_and_a_name_opens_and_loses_them(cli, copy_of):
    listed = manifest_of(folder := copy_of(V6))
    listed["source"]["path"] = "/home/private/w.jit"
    listed["files"]["model.int8.onnx"]["parity"][-1] |= {"corpus": "audio", "worst_file": "private"}
    del listed["files"]["model.sequence.int8.onnx"]
    (folder / "manifest.json").write_text(json.dumps(listed))
    cli("quantize", folder)
    assert "private" not in (folder / "manifest.json").read_text()


def test_a_different_export_removes_derived_files_and_no_others(
    cli, copy_of, changed_exporter, monkeypatch
):
    folder = copy_of(V4)
    (folder / "notes.txt").write_text("mine")
    log_spectrum = v4.log_spectrum
    monkeypatch.setattr(v4, "log_spectrum", lambda g, s: g.op("Add", log_spectrum(g, s), 1e-6))
    cli("export", V4, "--out-dir", folder.parent)
    assert set(manifest_of(folder)["files"]) == {n for n in files_of(V4) if "int8" not in n}
    assert not (folder / "model.int8.onnx").exists()
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_damaged_file_is_rebuilt(cli, copy_of):
    folder = copy_of(V4)
    before = snapshot(folder)
    scale_weight(folder / "model.onnx", "head.weight", 2)
    cli("export", V4, "--out-dir", folder.parent)
    assert snapshot(folder) == before


def test_a_file_that_fails_never_replaces_a_good_one(
    refusal, copy_of, changed_exporter, monkeypatch
):
    folder = copy_of(V4)
    before = snapshot(folder)
    monkeypatch.setattr(v4, "_BATCH_NORM_EPSILON", 1e-2)
    assert "limit 0.0002" in refusal("export", V4, "--out-dir", folder.parent, code=1)
    assert snapshot(folder) == before


def test_a_full_disk_loses_nothing(refusal, copy_of, changed_exporter, monkeypatch):
    folder = copy_of(V4)
    before, fsync = snapshot(folder), os.fsync

    def full(descriptor):
        if len(list(folder.glob(".*.partial"))) > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal("export", V4, "--out-dir", folder.parent, code=1)
    assert snapshot(folder) == before


def test_an_unwritable_folder_is_refused(refusal, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to" in refusal("export", V6, "--out-dir", tmp_path / "file" / "build")


def test_a_folder_that_is_not_ours_is_not_overwritten(refusal, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "README.md").write_text("mine")
    assert "already holds README.md" in refusal(
        "export", V6, "--out-dir", tmp_path, "--name", "docs"
    )


@pytest.mark.parametrize("text", ['{"name": "app"}', '{"audio_filepath": "a.wav"}\n' * 2])
def test_another_programs_manifest_is_passed_over_and_kept(cli, refusal, copy_of, text):
    out_dir = copy_of(V6).parent
    (out_dir / "app").mkdir()
    for home in (out_dir, out_dir / "app"):
        (home / "manifest.json").write_text(text)
    assert V6 in cli("show", shutil.copy(out_dir / V6 / "model.onnx", out_dir)).out
    assert len(voxport.quantize(out_dir=out_dir)) == len(files_of(V6)) // 2
    error = refusal("export", V6, "--out-dir", out_dir, "--name", "app")
    assert "already holds manifest.json" in error


def test_a_manifest_in_utf16_is_not_taken_for_another_programs(refusal, copy_of):
    path = copy_of(V6) / "manifest.json"
    path.write_text(path.read_text(), "utf-16")
    assert "not a voxport manifest" in refusal("quantize", path.parent)


@pytest.mark.parametrize("command", [["quantize"], ["convert", "ort"], ["bench"], ["verify"]])
def test_a_recipe_that_is_not_exported_yet_is_refused(refusal, built, tmp_path, command):
    (recipe := tmp_path / "mine.py").write_text(
        "from voxport.exporters import vad_recipe\n"
        "RECIPE = vad_recipe('mine', weights='w.pt', load=print, frame_size=512)\n"
    )
    error = refusal(*command, "--recipe", recipe, "--out-dir", built(V6))
    assert "holds no export of mine" in error


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "", V4])
def test_a_bad_name_is_refused(refusal, tmp_path, name):
    assert "--name" in refusal("export", V6, "--name", name, "--out-dir", tmp_path)
    assert not snapshot(tmp_path)


def test_an_unreachable_source_does_not_stop_the_others(weights, tmp_path):
    weights(V4)
    done = in_new_process(
        "export",
        "all",
        "--out-dir",
        tmp_path / "build",
        HF_HUB_OFFLINE=1,
        HF_HUB_CACHE=tmp_path,
        VOXPORT_CACHE=tmp_path / "cache",
        VOXPORT_MODELS=_models_folder(tmp_path, weights(V4)),
    )
    assert done.returncode == 1
    [error] = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert "https://huggingface.co/onnx-community/" in error
    assert str(tmp_path / "models" / PYANNOTE) in error
    assert {path.name for path in (tmp_path / "build").iterdir()} == {V4, V6}
    assert f"{V6}/model.onnx" in done.stdout


def _models_folder(parent, v4_file):
    (parent / "models" / V4).mkdir(parents=True)
    (parent / "models" / V4 / "silero_vad.jit").write_bytes(v4_file.read_bytes())
    return parent / "models"


def test_a_hash_mismatch_is_refused(refusal, weights, monkeypatch, tmp_path):
    monkeypatch.setenv("VOXPORT_MODELS", str(_models_folder(tmp_path, weights(V6))))
    assert "is pinned to 082e2187" in refusal("export", "all", "--out-dir", tmp_path / "build")
    assert not (tmp_path / "build").exists()


def test_a_manifest_saved_by_a_windows_editor_still_opens(copy_of):
    path = copy_of(V4) / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert all(verdict.recorded for verdict in voxport.export(V4, out_dir=path.parents[1]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format_version=2), "Upgrade voxport"),
        (lambda manifest: manifest.pop("source"), "missing required field `source`"),
        (
            lambda m: m["files"].update({"../a.onnx": m["files"]["model.onnx"]}),
            "not a voxport manifest",
        ),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(refusal, copy_of, change, cause):
    folder = copy_of(V4)
    change(manifest := manifest_of(folder))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert cause in refusal("export", V4, "--out-dir", folder.parent)
