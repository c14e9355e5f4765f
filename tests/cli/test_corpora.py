import json
import logging
import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
import soundfile
from distributed import Client, LocalCluster

import voxport
from tests.support import V6
from voxport.batch import sharing, workers
from voxport.io.finding import find


@pytest.fixture
def corpus(speech, tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for index in range(4):
        soundfile.write(folder / f"call {index}.wav", speech[index * 50_000 :], 16_000)
    return folder


def test_a_bad_file_stops_no_other_and_a_rerun_does_only_what_is_left(cli, built, corpus, tmp_path):
    out, good = tmp_path / "out", (corpus / "call 1.wav").read_bytes()
    command = ["vad", corpus, "--model", built(V6), "--out-dir", out, "--format", "rttm"]
    (corpus / "call 1.wav").write_text("not audio")
    [error] = cli(*command, "--jobs", 2, code=2).errors
    assert "call 1.wav" in error
    done = {path: path.stat().st_ino for path in out.glob("*.rttm")}
    assert sorted(path.name for path in done) == ["call_0.rttm", "call_2.rttm", "call_3.rttm"]

    (corpus / "call 1.wav").write_bytes(good)
    assert "Skipping 3 of 4" in cli(*command).err
    assert done == {path: path.stat().st_ino for path in done}
    together = cli("vad", corpus, "--model", built(V6), "--format", "rttm").out
    assert "".join(path.read_text() for path in sorted(out.glob("*.rttm"))) == together
    skipped = voxport.vad(corpus, model=built(V6), out_dir=out, format="rttm")
    assert skipped == voxport.vad(corpus, model=built(V6))
    assert "Skipping" not in cli(*command, "--pad", 0.1).err


def test_the_users_own_files_are_never_replaced(refusal, cli, built, corpus):
    command = ["vad", corpus, "--model", built(V6), "--out-dir", corpus, "--format", "rttm"]
    (corpus / "call_0.rttm").write_text("my labels")
    assert "was not written by voxport" in refusal(*command)
    (corpus / "call_1.rttm").write_text("corrected")
    assert "was edited" in cli(*command, "--pad", 0.1, code=2).errors[1]
    assert [(corpus / f"call_{i}.rttm").read_text() for i in (0, 1)] == ["my labels", "corrected"]


def test_stdout_keeps_the_order_and_stays_valid(cli, built, corpus, tmp_path):
    command = ["vad", corpus, tmp_path / "gone.wav", "--model", built(V6), "--format", "json"]
    alone = cli(*command, "--plot", tmp_path / "plots", code=2).out
    assert cli(*command, "--jobs", 2, code=2).out == alone
    assert {segment["recording"] for segment in json.loads(alone)} == {
        f"call_{i}" for i in range(4)
    }
    assert len(list((tmp_path / "plots").glob("*.png"))) == 4


def _waiting_for_a_worker(parent, folder, dies, recording):
    """The parent's first recording lasts until another process has taken one."""
    if os.getpid() != parent:
        (folder / "joined").touch()
        if dies:
            os._exit(1)
    for _ in range(6000):
        if (folder / "joined").exists():
            break
        time.sleep(0.01)
    logging.getLogger("voxport.test").warning("about %s", recording.name)
    return os.getpid()


@pytest.mark.parametrize("dies", [False, True])
def test_by_default_a_slow_corpus_gains_workers_and_survives_their_loss(
    corpus, tmp_path, monkeypatch, warnings, dies
):
    monkeypatch.setattr(workers, "_affordable_processes", lambda: 2)
    work = partial(_waiting_for_a_worker, os.getpid(), tmp_path, dies)
    with workers.outcomes(work, find(corpus), None, None) as results:
        found = sorted((recording.name, process) for recording, process in results)
    assert (tmp_path / "joined").exists()
    assert [name for name, _ in found] == [f"call_{i}" for i in range(4)]
    assert len({process for _, process in found}) == (1 if dies else 2)
    assert sorted(warnings()) == [f"about call_{i}" for i in range(4)]


def test_by_default_a_quick_corpus_starts_no_process(corpus, monkeypatch):
    monkeypatch.setattr(sharing, "_PATIENCE_SECONDS", 60)  # however busy the machine is
    monkeypatch.setattr(workers, "_processes", start := mock.Mock())
    assert len(voxport.features(corpus)) == 4
    start.assert_not_called()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_threads_follow_the_affinity_and_the_number_of_recordings(corpus):
    recordings, allowed = find(corpus), os.sched_getaffinity(0)
    assert workers.threads_for(None, recordings[:1]) == min(workers.usable_cores(), 4)
    assert [workers.threads_for(threads, recordings) for threads in (None, 3)] == [1, 3]
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert workers.threads_for(None, recordings[:1]) == workers.threads_for(0, recordings) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_features_do_not_depend_on_the_workers(corpus, tmp_path):
    options = {"format": "ark", "spec_augment": True, "utterance_norm": "mean"}
    archives = {
        voxport.features(corpus, out_dir=tmp_path / f"{jobs}", jobs=jobs, **options)[0].read_bytes()
        for jobs in (None, 1, 2)
    }
    assert len(archives) == 1


def test_a_terminal_shows_progress_and_stdout_does_not(cli, built, corpus):
    terminal, its_end = pty.openpty()
    arguments = ["vad", corpus, "--model", built(V6)]
    printed = subprocess.check_output(
        [sys.executable, "-m", "voxport", *arguments],
        stderr=its_end,
        env=os.environ | {"TERM": "xterm"},
    )
    assert b"4/4" in os.read(terminal, 1 << 16)
    assert printed.decode() == cli(*arguments).out


def test_a_cluster_that_loses_a_worker_finishes_the_corpus(built, corpus, tmp_path):
    listing, out, model = tmp_path / "wav.scp", tmp_path / "out", built(V6) / "model.onnx"
    listing.write_text("".join(f"n{i} {corpus}/call {i % 4}.wav\n" for i in range(60)))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        address = cluster.scheduler_address
        run = pool.submit(voxport.vad, listing, model=model, out_dir=out, scheduler=address)
        while not any(out.glob("*.txt")) and not run.done():
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        assert len(list(out.glob("*.txt"))) < 60
        found = run.result(120)
    assert found == voxport.vad(listing, model=model)
    assert len(list(out.glob("*.txt"))) == 60
