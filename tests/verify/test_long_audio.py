"""A check's memory does not grow with the user's audio."""

import tracemalloc

import numpy as np
import pytest
import soundfile

import voxport
from tests.support import V6
from voxport.exporters import RECIPES
from voxport.io.recording import Recording
from voxport.verify import corpus


def test_the_clips_of_a_long_recording_hold_each_sample_once(monkeypatch, speech):
    monkeypatch.setattr(corpus, "_MAX_CLIP_SECONDS", 7)
    recordings = [Recording(speech[:16_000], "a"), Recording(speech[:-1], "b", offset=1)]
    [found] = corpus.recorded(recordings, RECIPES[V6].contract())
    first, *rest = found.clips
    np.testing.assert_array_equal(first.samples, speech[:16_000])
    np.testing.assert_array_equal(np.concatenate([c.samples for c in rest]), speech[16_000:-1])
    np.testing.assert_allclose([c.start for c in rest], 1 + 5.8 * np.arange(5), atol=1e-3)


@pytest.mark.parametrize("command", ["verify", "bench", "kit"])
def test_a_check_holds_one_clip_at_a_time(monkeypatch, built, speech, tmp_path, command):
    monkeypatch.setattr(corpus, "_MAX_CLIP_SECONDS", 30)
    exact = built(V6) / "model.sequence.onnx"

    def peak(minutes):
        # Different in every clip, so that no two share the reference's outputs.
        samples = np.resize(speech[:-1], minutes * 60 * 16_000)
        soundfile.write(audio := tmp_path / "long.wav", samples, 16_000)
        options = {"against": exact, "audio": audio}
        if command == "kit":
            kit = voxport.board_kit(exact, out_dir=tmp_path / "kit", **options)
        tracemalloc.start()
        try:
            if command == "bench":
                voxport.bench(exact, seconds=1, rounds=1, threads=1, parity=False, audio=audio)
            else:
                verify = voxport.verify.verify
                [verdict] = verify(kit) if command == "kit" else verify(exact, **options)
                assert verdict.parity[1].frames >= len(samples) // 512
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # As floats, the further 19 minutes take 73 MB.
    short = peak(1)
    assert peak(20) < short + 10e6
