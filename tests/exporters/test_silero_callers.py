"""Our Silero files in programs that were written for upstream's."""

import numpy as np
import onnxruntime
import pytest
import soxr
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from silero_vad.utils_vad import OnnxWrapper, get_speech_timestamps

from benchmarks.streams import probabilities
from tests.support import V4, V6
from voxport.build.opening import open_model
from voxport.verify.corpus import as_pcm16

UPSTREAM = "upstream's ONNX"
STEMS = {16_000: "model", 8000: "model.8k"}
each_file = pytest.mark.parametrize(
    ("rate", "suffix"), [(rate, suffix) for rate in STEMS for suffix in (".onnx", ".int8.onnx")]
)


def at_rate(speech, rate):
    return as_pcm16(soxr.resample(speech, 16_000, rate))


def assert_agree(ours, theirs, suffix):
    assert ours.shape == theirs.shape
    assert 0.2 < (theirs > 0.5).mean() < 0.9
    if suffix == ".onnx":
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
    else:
        assert np.abs(ours - theirs).mean() < 0.02
        assert ((ours > 0.5) != (theirs > 0.5)).mean() < 0.01


@each_file
def test_upstreams_wrapper_and_timestamps(built, published, speech, rate, suffix):
    paths = built(V6) / (STEMS[rate] + suffix), published(V6, UPSTREAM)
    both, audio = [OnnxWrapper(str(path)) for path in paths], torch.tensor(at_rate(speech, rate))
    assert_agree(*(m.audio_forward(audio.reshape(3, -1), rate).numpy() for m in both), suffix)
    ours, theirs = (
        [(s["start"], s["end"]) for s in get_speech_timestamps(audio, model, sampling_rate=rate)]
        for model in both
    )
    assert len(theirs) > 1
    np.testing.assert_allclose(ours, theirs, atol=0 if suffix == ".onnx" else 0.1 * rate)


@each_file
@pytest.mark.parametrize("shape", [(), (1,)], ids=["pipecat and livekit", "vad-web"])
def test_the_calls_of_other_programs(built, published, speech, rate, suffix, shape):
    """They name the inputs, and put the end of the last frame before each new one. Those in Python
    take the outputs by position, and vad-web by name."""
    size, outputs = rate * 32 // 1000, ["output", "stateN"] if shape else None
    samples = np.pad(at_rate(speech, rate), (size // 8, 0))
    frames = np.lib.stride_tricks.sliding_window_view(samples, size + size // 8)[::size]

    def heard(path):
        session, state = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128), np.float32)
        for frame in frames:
            feed = {"input": frame[None], "state": state, "sr": np.full(shape, rate, np.int64)}
            probability, state = session.run(outputs, feed)
            yield probability.item()

    paths = built(V6) / (STEMS[rate] + suffix), published(V6, UPSTREAM)
    assert_agree(*(np.array([*heard(path)]) for path in paths), suffix)


@each_file
@pytest.mark.parametrize("model", [V4, V6])
def test_a_batch_of_loud_and_quiet_streams(built, published, speech, model, rate, suffix):
    samples = at_rate(speech, rate)
    streams = np.array([as_pcm16(np.roll(samples, 4321 * i) * 3 * 0.4**i) for i in range(5)])
    ours = open_model(built(model) / (STEMS[rate] + suffix))
    theirs = open_model(published(model, UPSTREAM), contract=ours.contract)
    alone = np.vstack([probabilities(theirs, stream[None]) for stream in streams])
    assert_agree(probabilities(ours, streams), alone, suffix)


@pytest.mark.parametrize(("name", "samples"), [("model.onnx", 288), ("model.8k.onnx", 576)])
def test_a_frame_of_the_other_rate_is_an_error(built, name, samples):
    session = onnxruntime.InferenceSession(built(V6) / name)
    frame, state = np.zeros((2, samples), np.float32), np.zeros((2, 2, 128), np.float32)
    with pytest.raises(InvalidArgument, match="invalid dimensions for input: input"):
        session.run(None, {"input": frame, "state": state, "sr": np.array(8000)})
