import kaldi_native_fbank as knf
import numpy as np
import pytest

from voxport.frontends.fbank import Fbank, FbankConfig


@pytest.mark.parametrize("window", ["povey", "hamming"])
@pytest.mark.parametrize("length", [0, 399, 400, 561, 100_000])
def test_it_is_kaldi_native_fbanks_own(speech, window, length):
    samples = speech[110_000:][:length] + np.float32(0.01)
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.mel_opts.num_bins = 80
    theirs = knf.OnlineFbank(options)
    theirs.accept_waveform(16_000, (samples * 32768).tolist())
    frames = np.reshape([theirs.get_frame(i) for i in range(theirs.num_frames_ready)], (-1, 80))
    ours, wanted = np.exp(Fbank(FbankConfig(window_type=window))(samples) / 2), np.exp(frames / 2)
    # Rounding is relative to a frame's loudest band, however quiet another one is. Our filters are
    # rounded as torchaudio's, which lie up to 2e-5 from this library's.
    assert (abs(ours - wanted) <= 3e-5 * wanted.max(axis=1, keepdims=True)).all()
    assert len(ours) == len(wanted)
