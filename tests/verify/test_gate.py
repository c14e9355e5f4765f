import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.quantization import quantize_dynamic

import voxport
from tests import wrong_files as w
from tests.support import (
    MODELS,
    OFFICIAL,
    PYANNOTE,
    V4,
    V6,
    files_of,
    scale_weight,
    shared,
    small_network,
    with_metadata,
)
from voxport.build.opening import open_model
from voxport.build.reference import from_checkpoint
from voxport.exporters import RECIPES
from voxport.exporters.nemo.sortformer import StreamingSortformer
from voxport.exporters.pyannote import SEGMENTATION
from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.exporters.silero.contracts import SileroV4
from voxport.io.finding import find
from voxport.io.labels import read_rttm
from voxport.metadata.contract import Model
from voxport.runtime.runner import FunctionRunner
from voxport.verify import corpus, recordings
from voxport.verify.gate import Gate
from voxport.verify.metrics import Tally
from voxport.verify.report import rows as report_rows

CLIP = corpus.Clip("a.wav", np.zeros(1), start=10)


def tally(expected, actual, contract):
    return Tally.of(CLIP, contract.compare(np.array(expected), np.array(actual), True))


def parity(expected, actual, contract):
    return tally(expected, actual, contract).parity("test", contract)


@pytest.mark.parametrize("model", MODELS)
def test_our_files_pass(cli, built, model):
    report = json.loads(cli("verify", built(model), "--json").out)
    assert report["passed"]
    precisions = {Path(file["file"]).name: file["precision"] for file in report["files"]}
    assert precisions == {name: "int8" if "int8" in name else "fp32" for name in files_of(model)}
    assert not any(file["recorded"] for file in report["files"])


@pytest.mark.parametrize("model", MODELS)
def test_fp32_passes_on_other_recordings(built, model):
    [verdict] = voxport.verify.verify(built(model) / "model.sequence.onnx", audio=shared("audio"))
    assert verdict.passed, verdict
    assert verdict.parity[1].frames > 9000


@pytest.mark.parametrize("model", MODELS)
def test_a_perturbed_weight_fails(cli, copy_of, model):
    path = copy_of(model) / "model.onnx"
    scale_weight(path, "lstm.0.recurrent", 1.002)
    result = cli("verify", path, code=1)
    assert "FAIL" in result.out
    assert "(limit 0.0002)" in result.errors[0]


@pytest.mark.parametrize("model", [V4, PYANNOTE])
def test_default_quantize_dynamic_fails(refusal, built, tmp_path, model):
    quantize_dynamic(built(model) / "model.onnx", tmp_path / "q.onnx")
    assert "(limit 1%)" in refusal("verify", tmp_path / "q.onnx", code=1)


def test_an_unstable_window_is_counted_and_excuses_nothing_else(built, tmp_path):
    samples = soundfile.read(shared("audio/trn09.wav"), dtype="float32")[0]
    model, gate = (
        open_model(built(PYANNOTE) / "model.onnx"),
        from_checkpoint(SEGMENTATION, None).gate,
    )

    def verdict(seconds, bias):
        """The reference's own outputs, with one probability of each window moved by `bias`."""
        windows = np.stack([samples[at * 16_000 :][:160_000] for at in seconds])[:, None]
        outputs = gate.expected(clip := corpus.Clip("a", windows, built_in=False)).copy()
        outputs[:, 0, 0] += bias
        runner = FunctionRunner(model.runner.signature, lambda _: [np.log(outputs)])
        return gate.check(
            Path(), Model(runner, model.contract), "fp32", [corpus.Corpus("", [clip])]
        )

    # From 6 s, noise in the last bit of the samples moves the reference by about 7e-4.
    assert (edge := verdict([6], 1e-3)).passed
    assert edge.parity[0].unstable_windows == 1
    assert not verdict([15], 1e-3).passed
    assert not verdict([6, 6], 1e-3).passed


@pytest.mark.slow
def test_a_fine_tuned_pyannote_passes_on_ten_minutes_of_meetings(tmp_path):
    content, random = torch.load(shared(OFFICIAL), weights_only=False), torch.manual_seed(0)
    for name, tensor in content["state_dict"].items():
        if "lstm" in name or "linear" in name:
            tensor *= 1 + 0.03 * torch.randn(tensor.shape, generator=random)
    torch.save(content, tmp_path / "tuned.bin")
    _, sequence = voxport.export(PYANNOTE, checkpoint=tmp_path / "tuned.bin", out_dir=tmp_path)
    meetings = sorted(shared("conversations").glob("ami-*.flac"))[:2]
    [verdict] = voxport.verify.verify(sequence.file, audio=meetings)
    assert verdict.passed, verdict
    assert verdict.parity[1].frames > 580 * 589


@pytest.mark.parametrize("model", [V4, V6])
def test_int8_passes_on_every_short_clip(built, model):
    file, gate = (
        built(model) / "model.sequence.int8.onnx",
        from_checkpoint(RECIPES[model], None).gate,
    )
    opened = open_model(file)
    [voices] = corpus.recorded(find(shared("voices")), opened.contract)
    clips = [corpus.Clip(c.name, c.samples[:48_000], built_in=False) for c in voices.clips]
    verdicts = [gate.check(file, opened, "int8", [corpus.Corpus("audio", [c])]) for c in clips]
    assert [verdict.problems for verdict in verdicts] == [[]] * 60


def test_other_weights_are_not_called_broken(cli, tmp_path):
    folder = shared("test-models/silero-vad-v5")
    done = cli("verify", folder / "silero_vad.onnx", code=2)
    assert "holds other weights than the stock silero-vad-v6" in done.errors[0]
    assert "--checkpoint" in done.errors[0]
    assert "FAIL" not in done.out
    cli("verify", folder / "silero_vad.onnx", "--checkpoint", folder / "silero_vad.jit")


def test_the_users_own_limits_and_a_result_for_each_row(cli, refusal, built, recording, tmp_path):
    file = built(V4) / "model.sequence.int8.onnx"
    command = ["verify", file, "--audio", recording]
    built_in, own, _ = voxport.verify.verify(file, audio=recording)[0].parity
    between = (built_in.max_error + own.max_error) / 2
    rows = cli(*command, "--max-error", between, code=1).out.splitlines()[2:5]
    wanted = ["FAIL" if p.max_error > between else "pass" for p in (built_in, own)]
    assert [re.search("pass|FAIL", row)[0] for row in rows] == [*wanted, "pass"]
    assert "(limit 0.01%)" in cli(*command, "--max-flips", "0.01%", code=1).errors[0]
    assert "takes 0 to 100" in refusal(*command, "--max-flips", -1)

    worse = w.verdict_of(file, w.affine(0.6), tmp_path).file
    loose = ["--max-error", 1, "--max-flips", 100, "--audio", recording]
    cli("verify", worse, *loose, "--max-der-increase", 100)
    assert "raises the detection error" in refusal(
        "verify", worse, *loose, "--max-der-increase", 0.1, code=1
    )
    assert "needs --audio" in refusal("verify", file, "--max-der-increase", 1)


def test_nobody_speaks_both_where_files_are_calibrated_and_where_they_are_checked():
    checked, calibrated = (
        {
            turn.speaker
            for name in names
            for turn in read_rttm(recordings.built_in_recording(name).with_suffix(".rttm"))[name]
        }
        for names in (recordings.FOR_CHECKING, recordings.FOR_CALIBRATION)
    )
    assert (len(checked), len(calibrated), checked & calibrated) == (14, 15, set())
    assert len(corpus.built_in(SileroV4()).clips[0].samples) >= 120 * 16_000


def test_a_telephone_recording_passes_like_any_other(cli, built, recording, tmp_path):
    soundfile.write(tmp_path / "call.WAV", soxr.resample(soundfile.read(recording)[0], 2, 1), 8000)
    cli("verify", built(V4), "--audio", tmp_path)


def test_a_failure_among_recordings_of_one_name_is_reported(cli, copy_of, recording, tmp_path):
    scale_weight(path := copy_of(PYANNOTE) / "model.onnx", "lstm.0.recurrent", 1.002)
    late_speech = np.r_[np.zeros(160_000), soundfile.read(recording)[0][160_000:320_000]]
    for folder, samples in (("a", np.zeros(100)), ("b", late_speech)):
        (tmp_path / "audio" / folder).mkdir(parents=True)
        soundfile.write(tmp_path / "audio" / folder / "x.wav", samples, 16_000)
    assert "worst in x.wav at 1" in cli("verify", path, "--audio", tmp_path / "audio", code=1).err


def test_wrong_metadata_fails(refusal, built, tmp_path):
    path = with_metadata(
        built(PYANNOTE) / "model.onnx", tmp_path / "m.onnx", receptive_field_shift="286"
    )
    assert "receptive_field_shift=286" in refusal("verify", path, code=1)


def test_a_missing_file_fails(refusal, copy_of):
    (folder := copy_of(V6)).joinpath("model.int8.onnx").unlink()
    assert "but missing" in refusal("verify", folder, code=1)


def test_bad_input(refusal, built, tmp_path):
    assert "holds no recordings" in refusal("verify", built(V4), "--audio", tmp_path)
    soundfile.write(tmp_path / "empty.wav", [], 16_000)
    assert "holds no samples" in refusal("verify", built(V4), "--audio", tmp_path)
    assert "none of the models" in refusal("verify", small_network(tmp_path / "net.onnx"))


def test_a_file_that_fails_step_by_step_has_no_passing_row():
    contract = StreamingSortformer()

    def constant(probability):
        def run(inputs):
            steps, held = -(-inputs[0].shape[1] // 8), inputs[2].shape[1] + inputs[4].shape[1]
            embeddings = np.zeros((1, steps, 512), np.float32)
            return [np.full((1, held + steps, 4), probability), embeddings, np.array([steps])]

        return Model(FunctionRunner(contract.signature("single"), run), contract)

    reference, speech = constant(0.9), corpus.Corpus("audio", [corpus.Clip("a", np.ones(8000))])
    gate = Gate(lambda clip: clip.run(reference), lambda: reference.runner)
    rows = report_rows([gate.check(Path(), constant(0.8), "fp32", [speech])])
    assert [row[1:3] for row in rows] == [("audio", "FAIL"), ("audio, step by step", "FAIL")]


def test_threshold_figures():
    found = parity([[0.9], [0.52], [0.1], [0.3]], [[0.9], [0.48], [0.7], [0.4]], SileroV4())
    assert (found.flips, found.clear_flips) == (0.5, 0.25)
    assert (found.speech_lost, found.speech_gained) == (0.25, 0.25)
    assert (found.max_error, found.mean_error) == pytest.approx((0.6, 0.185))
    assert (found.worst_file, found.worst_time) == ("a.wav", 10.064)


@pytest.mark.parametrize(
    ("precision", "frames", "allowed", "pair"),
    [
        ("fp32", 1000, 0, (0.9, 0.90021)),
        ("int8", 100_000, 1000, (0.51, 0.49)),
        ("int8", 100_000, 1000, (0.71, 0.69)),
        ("fp16", 100_000, 200, (0.56, 0.49)),
        ("int8", 100_000, 10_000, (0.99, 0.79001)),
        ("int8", 91, 6, (0.51, 0.49)),
        ("int8", 91, 3, (0.9, 0.49)),
    ],
)
def test_the_limits(precision, frames, allowed, pair):
    def failure(count):
        expected, actual = np.full((2, frames, 1), 0.9)
        expected[:count], actual[:count] = pair
        found = tally(expected, actual, contract := SileroV4())
        return found.failure(contract.limits(precision), contract, as_sample=True)

    assert failure(allowed) is None
    assert failure(allowed + 1)


@given(st.integers(0, 2**32), st.permutations(range(3)))
def test_renumbered_speakers_are_no_flips(seed, order):
    contract = PyanNetContract()
    classes = contract.powerset()
    moved = [
        classes.index(frozenset(order[speaker] for speaker in speakers)) for speakers in classes
    ]
    expected = np.random.default_rng(seed).dirichlet(np.ones(7), (2, 20))
    actual = np.stack([expected[0], expected[1][:, moved]])
    assert parity(expected, actual, contract).max_error == 0


def test_speakers_swapped_halfway_through_a_window_are_flips():
    one_hot = np.eye(7)
    found = parity([one_hot[[1, 1, 1, 2]]], [one_hot[[1, 1, 2, 1]]], PyanNetContract())
    assert (found.flips, found.clear_flips, found.speech_lost) == (0.5, 0.5, 0)


@given(st.lists(st.integers(1, 4000), min_size=1, max_size=40))
def test_selection_and_held_out_speech_never_overlap(lengths):
    recordings = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    speech = corpus.Corpus("audio", [corpus.Clip("a", samples) for samples in recordings])
    sides = [
        [x for clip in side.clips for x in clip.samples] for side in corpus.split([speech], 10)
    ]
    assert not set(sides[0]) & set(sides[1])
    assert len(sides[0]) == len(sides[1]) <= 3000
