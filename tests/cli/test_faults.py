"""Real processes, really killed. VOXPORT_KILLS sets how many times for each command."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import soundfile

from tests.support import V6, manifest_of, snapshot
from voxport.storage import sha256_of

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("VOXPORT_KILLS", "2"))
COMMANDS = {
    "export": ["export", V6],
    "quantize": ["quantize", f"build/{V6}/model.sequence.onnx"],
    "convert": ["convert", "rknn", "--target-platform", "rk3588"],
    "corpus": ["vad", "../corpus", "--out-dir", "found", "--save-segments", "found", "--jobs", "2"],
}
# The moments that matter are too short to hit by chance, so this kills at the nth rename.
KILL_AT_RENAME = """
import os, sys
from voxport.cli import main
left = [int(sys.argv.pop(1))]
def count(event, arguments):
    if event == "os.rename" and os.path.abspath(arguments[1]).startswith(os.getcwd()):
        left[0] -= 1
        left[0] or os.killpg(0, 9)
sys.addaudithook(count)
main()
"""


@pytest.fixture
def fresh(built, speech, tmp_path):
    """A new working folder with what a command needs, and without what it makes."""
    (tmp_path / "corpus").mkdir()
    for index in range(8):
        soundfile.write(tmp_path / "corpus" / f"{index}.wav", speech[index * 9000 :], 16_000)

    def make(name):
        shutil.rmtree(home := tmp_path / "work", ignore_errors=True)
        home.mkdir()
        if name != "export":
            folder = shutil.copytree(built(V6), home / "build" / V6)
            with (folder / "manifest.json").open("r+") as file:
                text = file.read().replace('"fingerprint": "', '"fingerprint": "old')
                file.seek(0), file.write(text)
        return home

    return make


def start(name, home, program=("-m", "voxport"), **options):
    return subprocess.Popen(
        [sys.executable, *program, *COMMANDS[name]],
        cwd=home,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    )


def results(home):
    return {path: content for path, content in snapshot(home).items() if content is not False}


def assert_whole(home, finished):
    """Each listed file matches its hash, and each other file is the finished one."""
    for manifest in home.rglob("manifest.json"):
        for name, record in manifest_of(manifest.parent)["files"].items():
            assert sha256_of(manifest.with_name(name)) == record["sha256"]
    for path, content in results(home).items():
        if path.suffix in (".onnx", ".wav", ".txt"):
            assert content == finished[path], path


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_leaves_whole_files_and_a_rerun_finishes(cli, fresh, monkeypatch, name):
    home, began = fresh(name), time.monotonic()
    assert start(name, home).wait() == 0
    seconds, finished, chance = time.monotonic() - began, results(home), random.Random(0)
    for kill in range(KILLS):
        home = fresh(name)
        if kill % 2:
            process = start(name, home)
            time.sleep(chance.uniform(0, seconds))
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        else:
            nth = str((kill // 2 + 2) % 5 + 1)
            assert start(name, home, ("-c", KILL_AT_RENAME, nth)).wait() == -signal.SIGKILL
            assert list(home.rglob("*.partial"))
        assert_whole(home, finished)
        monkeypatch.chdir(home)
        cli(*COMMANDS[name])
        assert_whole(home, finished)
        assert results(home).keys() == finished.keys()


@pytest.mark.parametrize("name", ["convert", "corpus"])
def test_ctrl_c_leaves_no_child(fresh, name):
    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"

    process = start(name, home := fresh(name), stderr=subprocess.PIPE, preexec_fn=listen)
    wanted, children = "worker.py" if name == "convert" else "LokyProcess", []
    while not any(wanted in " ".join(c.as_dict(["cmdline"])["cmdline"] or ()) for c in children):
        assert process.poll() is None
        children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    psutil.wait_procs(children, timeout=3)
    assert not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]
    assert not list(home.rglob("*.partial"))


def test_two_builds_into_one_folder(cli, fresh):
    home = fresh("export")
    assert [process.wait() for process in [start("export", home) for _ in range(2)]] == [0, 0]
    assert "is up to date" in cli("export", V6, "--out-dir", home / "build").err


def test_a_corpus_run_that_cannot_write_names_the_file_and_a_rerun_finishes(fresh):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    process = start(
        "corpus", home := fresh("corpus"), preexec_fn=fill_the_disk, stderr=subprocess.PIPE
    )
    assert f"error: cannot write {home}/found/0_" in process.communicate()[1].decode()
    assert process.returncode == 1
    early = results(home)
    assert start("corpus", home).wait() == 0
    assert early.items() < results(home).items()
