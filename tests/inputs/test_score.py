import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.detection import DetectionErrorRate
from pyannote.metrics.diarization import DiarizationErrorRate

import voxport
from tests.support import V6
from voxport.io.formats import Writer
from voxport.io.labels import read_rttm
from voxport.spans import Turn
from voxport.verify.scoring import score_one


def rttm(path, *turns):
    path.write_text("".join(f"SPEAKER {turn} <NA> <NA>\n" for turn in turns))
    return path


@pytest.fixture
def pair(tmp_path):
    truth = ["a 1 0 10 <NA> <NA> ann", "a 1 8 12 <NA> <NA> bob", "b 1 0 8 <NA> <NA> ann"]
    found = ["a 1 1 11 <NA> <NA> x", "a 1 12 11 <NA> <NA> y"]
    return rttm(tmp_path / "truth.rttm", *truth), rttm(tmp_path / "found.rttm", *found)


def test_the_parts_of_each_recording_and_the_total(cli, pair):
    done = cli("score", *pair, "--json")
    scores = json.loads(done.out)
    a, b = scores["recordings"]
    assert [a[key] for key in ("speaker_time", "missed", "false_alarm", "confusion")] == [
        22,
        3,
        3,
        2,
    ]
    assert (a["detection_error"], b["der"], scores["total"]["der"]) == (4 / 20, 1, 16 / 30)
    assert "all speech is missed: 'b'" in done.err
    assert "53.33%" in cli("score", *pair).out.splitlines()[-1]


def test_the_options_are_pyannotes(pair, tmp_path):
    (tmp_path / "a.uem").write_text("\ufeff;; scored\r\na\t1\t0.5\t21\r\n")
    ours = voxport.score(*pair, collar=0.5, skip_overlap=True, uem=tmp_path / "a.uem")
    metric = DiarizationErrorRate(collar=0.5, skip_overlap=True)
    theirs = metric(*(load_rttm(path)["a"] for path in pair), uem=Timeline([Segment(0.5, 21)]))
    assert ours.total.der == pytest.approx(theirs)


def test_a_recording_that_the_reference_lacks_is_named(cli, pair, tmp_path):
    (tmp_path / "all.uem").write_text("a 1 0 30\nb 1 0 30\n")
    done = cli("score", *pair[::-1], "--uem", tmp_path / "all.uem")
    assert "any speech is a false alarm: 'b'" in done.err


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([0, 0.5, 3]), st.booleans())
def test_a_long_recording_scores_as_it_does_in_one_piece(seed, collar, skip_overlap):
    random, sides = np.random.default_rng(seed), []
    for speakers in random.integers(0, 5, 2):
        edges = random.exponential(6, (speakers, 40)).cumsum(axis=1).round(1) + np.arange(40) / 10
        sides.append(
            [
                Turn(*span, f"s{k}")
                for k, row in enumerate(edges)
                for span in row.reshape(-1, 2).tolist()
            ]
        )
    parts, annotations = [(3, 100.05), (90, 120), (130, 400)], (Annotation(), Annotation())
    for annotation, turns in zip(annotations, sides, strict=True):
        for start, end, speaker in turns:
            annotation[Segment(start, end), speaker] = speaker
    options = {"uem": Timeline([Segment(*part) for part in parts]).support(), "detailed": True}
    who, whether = (
        metric(collar=collar, skip_overlap=skip_overlap)(*annotations, **options)
        for metric in (DiarizationErrorRate, DetectionErrorRate)
    )
    ours = score_one("", *sides, parts, collar, skip_overlap)
    assert (ours.der, ours.confusion, ours.missed, ours.detection_error) == pytest.approx(
        (
            who["diarization error rate"],
            who["confusion"],
            who["missed detection"],
            whether["detection error rate"],
        ),
        abs=1e-5,
    )


def test_a_turn_that_is_listed_twice_counts_once(tmp_path):
    turn = "a 1 0 10 <NA> <NA> ann"
    assert (
        voxport.score(rttm(tmp_path / "1", turn, turn), rttm(tmp_path / "2", turn)).total.der == 0
    )


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ("a 1 0,5 1 <NA> <NA> x", "line 1 has '0,5'"),
        ("a 1 0 -1 <NA> <NA> x", "'-1'"),
        ("my call 1 0 1 <NA> <NA> x", "cannot hold spaces"),
        ("other 1 0 1 <NA> <NA> x", "the hypothesis is of 'other'"),
    ],
)
def test_a_bad_file_is_refused(refusal, pair, turn, cause):
    assert cause in refusal("score", pair[0], rttm(pair[1], turn))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, 10**8), st.integers(1, 10**5)), min_size=1, max_size=5),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n# note\n", "\n\ufeff"]),
)
def test_written_turns_are_read_back_however_they_are_saved(tmp_path, spans, space, newline):
    turns = [voxport.Turn(start / 1000, (start + size) / 1000, "é") for start, size in spans]
    with (path := tmp_path / "a.rttm").open("w", encoding="utf-8") as file:
        Writer(file, "rttm").write("call", turns)
    path.write_bytes(
        path.read_text("utf-8").replace(" ", space).replace("\n", newline).encode("utf-8-sig")
    )
    assert [(t.start, round(t.end, 3), t.speaker) for t in read_rttm(path)["call"]] == turns


def test_verify_reports_the_error_against_labels(cli, built, recording, tmp_path):
    for suffix in (".wav", ".rttm"):
        shutil.copy(recording.with_suffix(suffix), tmp_path)
    file = built(V6) / "model.int8.onnx"
    [verdict] = json.loads(cli("verify", file, "--audio", tmp_path, "--json").out)["files"]
    [figures] = verdict["accuracy"]
    for key, model in (("file", file), ("original", built(V6))):
        scores = voxport.score(tmp_path, voxport.vad(tmp_path, model=model))
        assert figures[key] == pytest.approx(scores.total.detection_error)
    assert "points from the reference's" in cli("verify", file, "--audio", tmp_path).out


def test_two_labellings_of_one_recording_are_never_added_up(refusal, tmp_path):
    for name in ("ref/m", "ref/aligned/m", "found/m"):
        (path := tmp_path / f"{name}.rttm").parent.mkdir(exist_ok=True)
        rttm(path, f"m 1 0 10 <NA> <NA> {path.parent.name}")
    both = f"{tmp_path}/ref/aligned/m.rttm and {tmp_path}/ref/m.rttm both label 'm'"
    for pair in (("ref", "found"), ("found", "ref"), ("ref", "ref/aligned")):
        assert both in refusal("score", *(tmp_path / name for name in pair))
    (tmp_path / "ref/m.rttm").unlink()
    assert "is in both" in refusal("score", tmp_path / "ref", tmp_path / "ref/aligned")
