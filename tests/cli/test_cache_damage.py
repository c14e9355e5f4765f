"""Damaged caches, killed commands and the user's own edits leave no wrong or lost result."""

import os
import subprocess
import sys
import time

import psutil
import pytest

import voxport
from tests.support import V6, small_network
from voxport.storage import cache_dir
from voxport.verify.recordings import built_in_recording

DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:200] + bytes(len(content[200:])),
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_reference_outputs_are_computed_again(built, tmp_path, monkeypatch, damage):
    path, downloads = built(V6) / "model.sequence.onnx", cache_dir("downloads")
    (tmp_path / "downloads").symlink_to(downloads)
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path))
    [expected] = voxport.verify.verify(path)
    entries = sorted(tmp_path.glob("references/*/[!.]*"), key=lambda entry: entry.stat().st_size)
    for entry in entries[:-1]:  # the largest takes the longest to compute
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert voxport.verify.verify(path) == [expected]


def test_truncated_corpus_recording_is_unpacked_again(tmp_path, monkeypatch):
    expected = built_in_recording("tst00").read_bytes()
    monkeypatch.setenv("VOXPORT_MODELS", str(cache_dir("downloads")))
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path))
    built_in_recording("tst00").write_bytes(expected[:100_000])
    assert built_in_recording("tst00").read_bytes() == expected


def test_killed_convert_leaves_no_worker_and_the_next_run_removes_its_files(tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "voxport", "convert", "rknn", "--target-platform", "rk3588"]
    command += ["--unchecked", "--in-model", small_network(tmp_path / "net.onnx")]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with psutil.Popen(command, env=environment) as process:
        while process.poll() is None and not any(temporary_directory.glob("*/worker.log")):
            time.sleep(0.05)
        time.sleep(0.5)
        [worker] = process.children()
        process.kill()
    deadline = time.monotonic() + 60
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not any(temporary_directory.glob("*/model.rknn"))  # it did not finish its build
    subprocess.run(command, env=environment, check=True)
    assert not any(temporary_directory.glob(".voxport-*"))


def test_convert_keeps_text_that_the_user_added_to_the_card_and_the_licence(cli, copy_of):
    directory = copy_of(V6)
    for path in (directory / "README.md", directory / "LICENSE"):
        path.write_text(f"My heading\n{path.read_text()}My notes\n")
    cli("convert", "ort", "--in-model", directory / "model.sequence.onnx")
    for path in (directory / "README.md", directory / "LICENSE"):
        lines = path.read_text().splitlines()
        assert (lines[0], lines[-1]) == ("My heading", "My notes")
    assert "model.sequence.ort" in (directory / "README.md").read_text()
