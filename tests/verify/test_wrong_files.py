"""Wrong files must all fail. The other tasks' are beside their models, in tests/with_*."""

import numpy as np
import pytest

from tests import wrong_files as w
from tests.support import PYANNOTE, V4, V6

FILES = {
    "fp32": "model.onnx",
    "fp16": "model.onnx",
    "int8": "model.int8.onnx",
    "sequence int8": "model.sequence.int8.onnx",
}
SPEAKER_1 = np.log(np.array([0.01, 0.94, *[0.01] * 5]))
LOW_BANDS = (np.arange(129) < 64).astype(float)
CASES = {
    "squeezed towards one half": (V6, "int8", w.affine(0.1, 0.45), "at the threshold"),
    "from -500 to 500": (V6, "int8", w.affine(1000, -500), "not probabilities"),
    "a little over 1": (V4, "int8", w.affine(1.015), "not probabilities"),
    "never sure": (V4, "sequence int8", w.affine(0.9, 0.05), "(limit"),
    "inverted": (V4, "sequence int8", w.affine(-1, 1), "flips"),
    "a tiny bias": (V6, "fp32", w.affine(0.9995), "is off by"),
    "speech on silence, v4": (V4, "fp32", w.where_level("Less", 1e-9, 0.9), "digital silence"),
    "speech on silence, v6": (V6, "int8", w.where_level("Less", 1e-9, 0.9), "digital silence"),
    "speech on a loud tone": (V6, "int8", w.where_level("Greater", 0.6, 0.9), "tone"),
    "deaf when quiet": (V6, "sequence int8", w.where_level("Less", 3e-4, 0.0), "-40 dB"),
    "NaN on silence": (V4, "fp32", w.where_level("Less", 1e-9, float("nan")), "NaN"),
    "states swapped": (V4, "fp32", w.swap_states, "is off by"),
    "states swapped, int8": (V4, "int8", w.swap_states, "flips"),
    "states swapped, fp16": (V4, "fp16", w.swap_states, "flips"),
    "h not carried": (V4, "int8", w.not_carried(1), "flips"),
    "c not carried": (V4, "fp16", w.not_carried(2), "flips"),
    "c not carried between blocks": (V6, "sequence int8", w.not_carried(2), "flips"),
    "h not carried between blocks": (V6, "sequence int8", w.not_carried(1), "flips"),
    "wrong after a minute": (V6, "fp32", w.after_a_minute, "the long run"),
    "wrong after a minute, int8": (V4, "int8", w.after_a_minute, "the long run"),
    "a frame late": (V4, "int8", w.one_frame_late, "flips"),
    "a frame late, fp16": (V4, "fp16", w.one_frame_late, "flips"),
    "the upper bands lost": (V6, "int8", w.low_pass(4), "flips"),
    "nothing above 4 kHz": (
        V4,
        "fp32",
        w.weights("stft.sines", lambda x, _: x * LOW_BANDS),
        "off by",
    ),
    "6 dB too quiet": (V6, "sequence int8", w.before(lambda g, x: g.op("Mul", x, 0.5)), "flips"),
    "an activation dropped": (V4, "sequence int8", w.dropped(["Relu"], 5), "flips"),
    "noisy weights": (
        V4,
        "fp16",
        w.weights("lstm.0.input", lambda x, r: x * r.normal(1, 0.2, x.shape)),
        "flips",
    ),
    "the wrong rate": (V6, "int8", w.metadata(sample_rate="8000"), "sample_rate=8000"),
    "probabilities for logs": (PYANNOTE, "sequence int8", w.exponential, "not log-probabilities"),
    "logits for logs": (PYANNOTE, "int8", w.dropped(["LogSoftmax"], 0), "not log-probabilities"),
    "flattened": (PYANNOTE, "sequence int8", w.flattened, "mean error"),
    "a speaker on silence": (
        PYANNOTE,
        "fp32",
        w.where_level("Less", 1e-9, SPEAKER_1),
        "digital silence",
    ),
    "a frame late, segmentation": (PYANNOTE, "sequence int8", w.after(w.shifted), "flips"),
    "the upper bands lost, segmentation": (PYANNOTE, "sequence int8", w.low_pass(3), "flips"),
    "a layer dropped": (
        PYANNOTE,
        "sequence int8",
        w.dropped(["InstanceNormalization"], 2),
        "flips",
    ),
    "two classes swapped": (
        PYANNOTE,
        "sequence int8",
        w.after(lambda g, y, _: g.op("Gather", y, [0, 1, 2, 3, 5, 4, 6], axis=2)),
        "flips",
    ),
    "a weight slightly off": (
        PYANNOTE,
        "fp32",
        w.weights("lstm.0.recurrent", lambda x, _: x * 1.0005),
        "off by",
    ),
    "the wrong frame shift": (
        PYANNOTE,
        "sequence int8",
        w.metadata(receptive_field_shift="286"),
        "shift=286",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_file_fails(built, tmp_path, name):
    model, kind, fault, cause = CASES[name]
    w.assert_fails(built(model) / FILES[kind], fault, cause, tmp_path, precision=kind[-4:])


@pytest.mark.parametrize("kind", FILES)
def test_the_same_treatment_without_a_fault_passes(built, tmp_path, kind):
    unchanged = w.with_state(lambda g, p, state: (g.op("Identity", p), g.op("Identity", state)))
    assert w.verdict_of(built(V4) / FILES[kind], unchanged, tmp_path, fp16=kind == "fp16").passed
