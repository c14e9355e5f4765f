import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import onnx
import pytest

import voxport
from tests.support import (
    PYANNOTE,
    V4,
    imports_of,
    in_new_process,
    small_network,
    with_metadata,
)
from voxport.cli import app
from voxport.commands import doctor
from voxport.converters.rknn import environment
from voxport.exporters import RECIPES


@pytest.mark.parametrize(
    "command",
    [*app.registered_commands, *app.registered_groups[0].typer_instance.registered_commands],
    ids=lambda command: command.name or command.callback.__name__,
)
def test_each_command_has_a_function_with_the_same_defaults(command):
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {
            p.name: str(p.default) for p in parameters if p.name not in ("json", "format", "output")
        }

    owner = voxport if command.name else voxport.metadata
    function = getattr(owner, (command.name or command.callback.__name__).replace("-", "_"))
    assert defaults(getattr(function, "verify", function)) == defaults(command.callback)


def test_dir_lists_the_public_functions():
    commands = {command.name.replace("-", "_") for command in app.registered_commands}
    assert commands | {"metadata", "VadStream"} <= {*dir(voxport)}
    assert all(getattr(voxport, name) for name in dir(voxport))


def test_help_loads_no_numerical_library():
    assert not imports_of("--help") & {"numpy", "onnx", "onnxruntime", "torch", "rich"}


def test_importing_voxport_turns_off_its_libraries_telemetry():
    keys = ("ORT_DISABLE_TELEMETRY", "PYANNOTE_METRICS_ENABLED", "HF_HUB_DISABLE_TELEMETRY")
    script = f"import os, voxport; print(*(os.environ[key] for key in {keys}))"
    clean = {key: value for key, value in os.environ.items() if key not in keys}
    assert subprocess.check_output([sys.executable, "-c", script], env=clean).split() == [
        b"1",
        b"0",
        b"1",
    ]


@pytest.mark.parametrize(
    "command", [["export", V4], ["convert", "rknn", "--target-platform=rk3588"]]
)
def test_a_missing_extra_is_named(refusal, monkeypatch, tmp_path, command):
    def absent(name):
        return present("no-such-package" if name == "torch" else name)

    present = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", absent)
    advice = refusal(*command, "--out-dir", tmp_path).partition("Run: ")[2]
    pip = shlex.split(advice)
    assert pip[: pip.index(sys.executable)] in ([], ["uv", "pip", "install", "--python"])
    pip.remove(sys.executable)
    assert "torch>=2.16" in pip
    assert not any("voxport" in word for word in pip)


def test_list_names_every_model_and_what_is_built(cli, copy_of):
    folder = copy_of(V4)
    listed = {
        m["name"]: m for m in json.loads(cli("list", "--json", "--out-dir", folder.parent).out)
    }
    assert set(listed) == {*RECIPES}
    assert listed["titanet"]["tested_on"] == "architecture only"
    assert str(folder / "model.int8.onnx") in listed[V4]["built"]
    assert listed[PYANNOTE]["built"] == []
    rows = cli("list", "--out-dir", folder.parent).out
    assert re.search(rf"{V4} +voice activity +MIT +{len(listed[V4]['built'])}\n", rows)


def test_a_model_that_was_exported_once_is_found_from_any_folder(
    cli, copy_of, recording, tmp_path, monkeypatch
):
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))
    folder = copy_of(V4)
    cli("export", V4, "--out-dir", folder.parent)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    done = cli("vad", recording, "--model", V4.upper())
    assert (done.out, done.err) == (
        cli("vad", recording, "--model", folder).out,
        f"Using {folder}\n",
    )
    assert voxport.show(V4).path == folder / "model.onnx"
    # Once that folder is gone, the next use exports it again, and not into the user's own folder.
    shutil.rmtree(folder)
    assert cli("vad", recording, "--model", V4).out == done.out
    assert voxport.doctor().exported == [tmp_path / "cache" / "models" / V4]
    assert not any(elsewhere.iterdir())


def test_a_name_that_could_mean_two_checkpoints_is_refused(refusal, recording, tmp_path):
    for digest in ("0123abcd", "4567abcd"):
        (tmp_path / f"marblenet-{digest}").mkdir()
    error = refusal("vad", recording, "--model", "marblenet", "--build-dir", tmp_path)
    assert "marblenet-0123abcd, marblenet-4567abcd" in error


def test_doctor_names_what_is_missing_or_too_old(cli, monkeypatch, tmp_path):
    assert re.search(r"^export +ready: .*torch \d", cli("doctor").out, re.M)
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path))
    version, changed = doctor.version_of, {"torch": "1.0", "matplotlib": None}
    monkeypatch.setattr(doctor, "version_of", lambda name: changed.get(name, version(name)))
    out = cli("doctor").out
    assert re.search(
        r'matplotlib is missing. Run: .* pip install .*"matplotlib>=[\d.]+"$', out, re.M
    )
    assert re.search(r"^nemo +torch 1.0 is not >=", out, re.M)
    assert "is not installed yet" in out
    environment.define_environment(environment.DEFAULT_VERSION).directory.mkdir()
    assert "is damaged" in json.loads(cli("doctor", "--json").out)["targets"]["toolkit"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("voxport d", "diarize doctor"), ("voxport vad --model sil", "silero-vad-v4 silero-vad-v6")],
)
def test_bash_completes_commands_and_models(typed, offered):
    script = f"""eval "$(voxport --show-completion)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _voxport_completion voxport; echo "${{COMPREPLY[@]}}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", script], env=os.environ | path, text=True).strip()
        == offered
    )


def test_show_describes_a_file(cli, built):
    out = cli("show", built(V4) / "model.int8.onnx").out
    for fact in ("opset 13", "int8", "x float32 [batch,512]", "h_shape=2,1,64", "contract met"):
        assert fact in out


def test_show_and_verify_name_missing_metadata(cli, built, tmp_path):
    bare = with_metadata(
        built(PYANNOTE) / "model.onnx", tmp_path / "m.onnx", window_size=None, num_classes=None
    )
    assert "missing metadata: window_size, num_classes" in cli("show", bare).out
    assert "missing metadata: window_size, num_classes" in cli("verify", bare).out


def test_show_prints_metadata_as_text(cli, tmp_path):
    path = small_network(tmp_path / "m.onnx")
    out = cli("show", with_metadata(path, path, note="\x1b[2J[bold]hi\nfake line")).out
    assert "note=\\x1b[2J[bold]hi\\nfake line" in out


@pytest.mark.parametrize("name", ["m.onnx", "m.rknn"])
@pytest.mark.parametrize("content", [b"", b"RKNN but not much more"])
def test_show_refuses_a_broken_file(refusal, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert "is not a whole" in refusal("show", tmp_path / name)


def test_bench_compares_files_side_by_side(cli, built):
    files = [built(V4) / name for name in ("model.onnx", "model.sequence.int8.onnx")]
    options = ["--seconds", 2, "--rounds", 3, "--threads", 1]
    first, second = json.loads(cli("bench", *files, *options, "--json").out)
    assert [Path(first["file"]), Path(second["file"])] == files
    assert second["speedup"] == pytest.approx(first["median_seconds"] / second["median_seconds"])
    assert first["real_time_factor"] == pytest.approx(first["median_seconds"] / 2)
    assert first["parity"]["max_error"] < 2e-4 < second["parity"]["max_error"]
    assert first["size"] == files[0].stat().st_size
    assert first["peak_memory_bytes"] > first["size"]
    assert "real-time factor" in cli("bench", *files, *options, "--no-parity").out


def test_bench_refuses_different_models(refusal, built):
    assert "different models" in refusal(
        "bench", built(V4) / "model.onnx", built(PYANNOTE) / "model.onnx"
    )


def test_show_says_when_onnxruntime_refuses_a_file(cli, built, tmp_path):
    (model := onnx.load(built(V4) / "model.onnx")).ir_version = 99
    onnx.save(model, tmp_path / "a.onnx")
    out = cli("show", tmp_path / "a.onnx").out
    assert re.search(r"not loaded +onnxruntime cannot load.*IR version", out)
    assert not re.search("runs in|contract met", out)


def test_names_that_are_not_utf8(built, recording, tmp_path):
    (home := tmp_path / os.fsdecode(b"r\xe9union")).mkdir()
    audio = shutil.copy(recording, home / os.fsdecode(b"caf\xe9.wav"))
    model = shutil.copy(built(V4) / "model.onnx", home / os.fsdecode(b"mod\xe8le.onnx"))
    reports = ["--html", home / "a.html", "--markdown", home / "a.md"]
    done = in_new_process("verify", model, "--audio", audio, "--json", *reports)
    assert json.loads(done.stdout)["files"][0]["file"] == str(model), done.stderr
    vad = ["vad", home, "--model", model, "--out-dir", home, "--save-segments", home / ".c"]
    for command in (vad, ["features", audio, "--format=ark", "--out-dir", home], ["show", model]):
        assert (done := in_new_process(*command)).returncode == 0, done.stderr
    assert "Skipping 1" in in_new_process(*vad).stderr


def test_a_closed_stdin_is_one_clear_error(built):
    command = [sys.executable, "-m", "voxport", "vad", "-", "--model", built(V4)]
    done = subprocess.run(command, preexec_fn=lambda: os.close(0), capture_output=True, check=False)
    assert (done.returncode, done.stderr[:22]) == (2, b"error: stdin is closed")
