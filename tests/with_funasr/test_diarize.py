import json
import select
import shutil
import subprocess
import sys
from functools import partial
from subprocess import PIPE

import numpy as np
import pytest
import soundfile
import soxr

import voxport
from tests.support import PYANNOTE, V6, imports_of, shared, shared_clips
from voxport.build.diarizers import plan
from voxport.io.finding import find
from voxport.io.labels import read_rttm
from voxport.verify.recordings import built_in_recording
from voxport.verify.scoring import total


@pytest.fixture(scope="module")
def diarize(campplus):
    return partial(voxport.diarize, build_dir=campplus.parent)


@pytest.fixture(scope="module")
def fp32(campplus):
    return files(campplus, "model.onnx")


def files(campplus, name):
    return {"model": campplus.with_name(PYANNOTE) / name, "embedding": campplus / name}


def speakers(turns):
    return len({turn.speaker for turn in turns})


def test_a_call_between_two(cli, campplus, recording, tmp_path):
    command = ["diarize", recording, "--build-dir", campplus.parent]
    (tmp_path / "a.rttm").write_text(cli(*command, "--plot", tmp_path / "a.png").out)
    assert voxport.score(recording.with_suffix(".rttm"), tmp_path / "a.rttm").total.der < 0.15
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    turns = json.loads(cli(*command, "--format", "json").out)
    assert turns[0]["speaker"] == "speaker_00"
    assert {turn["speaker"] for turn in turns} == {"speaker_00", "speaker_01"}
    assert any(b["start"] < a["end"] for a, b in zip(turns, turns[1:], strict=False))  # noqa: RUF007
    assert not imports_of(*command) & {"torch", "pyannote", "funasr", "scipy", "onnx"}


def test_the_error_on_short_clips(diarize, fp32, tmp_path):
    for clip in shared_clips():
        shutil.copy(clip.with_suffix(".rttm"), tmp_path)

    def der(found):
        return voxport.score(tmp_path, found).total.der

    default = der(diarize(shared_clips(), **fp32))
    assert default <= 0.284
    counts = {name: speakers(turns) for name, turns in read_rttm(tmp_path).items()}
    given = {p.stem: diarize(p, num_speakers=counts[p.stem], **fp32) for p in shared_clips()}
    assert der(given) <= default + 0.005


def test_the_error_on_conversations_with_either_precision(diarize, fp32, campplus):
    folder = shared("conversations")
    counts = {name: speakers(turns) for name, turns in read_rttm(folder).items()}
    found = diarize(folder, **fp32)
    scores = voxport.score(folder, found, collar=0.5)
    assert scores.total.der <= 0.16
    assert scores.total.confusion <= 0.035 * scores.total.speaker_time
    assert total(s for s in scores.recordings if s.recording.startswith("call")).der <= 0.1
    assert sum(speakers(found[name]) == count for name, count in counts.items()) >= 11
    small = voxport.score(folder, diarize(folder, **files(campplus, "model.int8.onnx")), collar=0.5)
    assert small.total.der == pytest.approx(scores.total.der, abs=0.005)


def test_a_resampled_meeting_loses_no_speech(diarize):
    samples = voxport.Recording(shared("conversations/ami-IS1004d.flac")).read(16_000)[:1_600_000]
    results = diarize(samples), diarize(soxr.resample(samples, 1, 3), sample_rate=48_000)
    as_it_was, resampled = (sum(end - start for start, end, _ in turns) for turns in results)
    assert resampled == pytest.approx(as_it_was, rel=0.03)


def test_the_threads_change_nothing(diarize, speech):
    samples = np.tile(speech, 3)[:1_350_000]
    assert diarize(samples, threads=1) == diarize(samples, threads=3) != []


def test_known_people_keep_their_names_in_every_recording(cli, campplus, tmp_path):
    readers = [find(folder) for folder in sorted(shared("voices").glob("*/"))[:4]]
    (known := tmp_path / "known").mkdir()
    for name, reader in zip(("Ann", "Bo b", "absent"), readers, strict=False):
        soundfile.write(known / f"{name}.wav", reader[0].read(16_000), 16_000)
    (talks := tmp_path / "talks").mkdir()
    for name, order in {"first": (0, 3, 1), "second": (3, 1, 0)}.items():
        parts = [np.concatenate([r.read(16_000) for r in readers[at][1:]]) for at in order]
        soundfile.write(talks / f"{name}.wav", np.concatenate([x[:160_000] for x in parts]), 16_000)
    cli("embed", known, "--model", campplus, "--out-dir", tmp_path / "stored")
    for profiles in (known, tmp_path / "stored"):
        cli(
            "diarize", talks, "--profiles", profiles, "--build-dir", campplus.parent,
            "--out-dir", profiles / "found",
        )  # fmt: skip
        found = read_rttm(profiles / "found")
        heard = {
            name: [next(t.speaker for t in turns if t.end > at) for at in (5, 15, 25)]
            for name, turns in found.items()
        }
        assert heard == {
            "first": ["Ann", "speaker_00", "Bo_b"],
            "second": ["speaker_00", "Bo_b", "Ann"],
        }


def test_speakers_who_come_back_keep_their_labels(diarize, speech):
    other = voxport.Recording(built_in_recording("trn03")).read(16_000)[:480_000]
    turns = diarize(np.concatenate([speech, other, other[:20_000], speech]))

    def at(second):
        return {turn.speaker for turn in turns if turn.start <= second < turn.end}

    assert at(13) == at(74.25) != at(25) == at(86.25) != at(50) != at(13)


def test_the_number_of_speakers_is_bounded(cli, diarize, campplus, recording):
    assert speakers(diarize(recording, num_speakers=1)) == 1
    assert speakers(diarize(built_in_recording("tst00"), max_speakers=2)) == 2
    one_voice = np.concatenate(
        [r.read(16_000) for r in find(sorted(shared("voices").glob("*/"))[0])]
    )
    assert speakers(diarize(one_voice, num_speakers=2)) == 1
    done = cli("diarize", recording, "--build-dir", campplus.parent, "--num-speakers", 9)
    assert "of 9 speakers can be told apart" in done.err


@pytest.mark.parametrize("length", [0, 1, 511, 1260, 8000, 160_001, 240_001])
def test_every_time_lies_inside_the_recording(diarize, speech, length):
    turns = diarize(speech[180_000:][:length])
    assert all(0 <= start < end <= length / 16_000 for start, end, _ in turns)
    assert turns or length < 2000
    assert diarize(np.zeros(length)) == []


def test_bad_requests(refusal, built, campplus, recording, tmp_path):
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16_000, "FLOAT")
    np.save(tmp_path / "ann.npy", np.ones(256))
    for cause, arguments in {
        "NaN": [tmp_path / "nan.wav"],
        "tells speakers apart": [recording, "--model", built(V6)],
        "takes an embedding model": [recording, "--embedding", PYANNOTE],
        "--num-speakers takes": [recording, "--num-speakers", 0],
        "must be 192 finite numbers": [recording, "--profiles", tmp_path / "ann.npy"],
        "cannot be above": [recording, "--min-speakers", 3, "--max-speakers", 2],
    }.items():
        assert cause in refusal("diarize", *arguments, "--build-dir", campplus.parent)
    assert "does not detect speech" in refusal("vad", recording, "--model", campplus)


def test_verify_reports_der_beside_the_references(diarize, fp32, campplus, recording, tmp_path):
    for suffix in (".wav", ".rttm"):
        shutil.copy(recording.with_suffix(suffix), tmp_path)
    small = [*files(campplus, "model.int8.onnx").values()]
    expected = voxport.score(tmp_path, diarize(tmp_path, **fp32)).total.der
    for verdict in voxport.verify.verify(small, audio=tmp_path):
        assert verdict.accuracy[-1].measure == "DER"
        assert verdict.accuracy[-1].original == pytest.approx(expected, abs=1e-3)
        assert verdict.accuracy[-1].file == pytest.approx(expected, abs=0.01)


def test_the_manual(run_page, built, campplus):
    run_page("diarization.md", built(PYANNOTE), built(V6), campplus)
    assert {turn.speaker for turn in run_page("sherpa-onnx.md")["turns"]} == {0, 1}


def test_the_cascade_names_its_cap_and_reaches_it(cli, built, campplus, tmp_path):
    readers = [
        np.concatenate([r.read(16_000) for r in find(folder)[:3]])[:96_000]
        for folder in sorted(shared("voices").glob("*/"))
    ]
    voices = [*readers, *(soxr.resample(voice, 16_000, 21_000) for voice in readers)]
    samples = np.concatenate([np.pad(voice, (0, 12_000)) for voice in voices])
    soundfile.write(path := tmp_path / "a.wav", samples, 16_000)
    command = ["diarize", path, "--pipeline=cascade", "--model", built(V6), "--embedding", campplus]
    capped, free = cli(*command), cli(*command, "--max-speakers", 30)
    counts = [len({line.split()[7] for line in done.out.splitlines()}) for done in (capped, free)]
    assert counts[0] == 8 < 14 <= counts[1] <= 20
    assert ("labels at most 8" in capped.err, free.err) == (True, "")


def test_a_pipeline_that_cannot_stream_says_so_at_once(campplus):
    options = f"{PYANNOTE!r}, build_dir={str(campplus.parent)!r}"
    for arguments in (
        ["-m", "voxport", "diarize", "-", "--build-dir", campplus.parent],
        ["-c", f"import sys, voxport; voxport.DiarizationStream({options}); sys.stdin.read()"],
    ):
        with subprocess.Popen([sys.executable, *arguments], stdin=PIPE, stderr=PIPE) as process:
            assert select.select([process.stderr], [], [], 60)[0]
            assert b"only when the audio ends" in process.stderr.readline()


def test_the_embeddings_name_picks_its_int8_file_and_its_folder_does_not(campplus):
    chosen = [plan(None, campplus.parent, 1, embedding=name) for name in (None, campplus)]
    assert [each.embedding.path.name for each in chosen] == ["model.int8.onnx", "model.onnx"]
    assert chosen[0].model.path.name == "model.onnx"
