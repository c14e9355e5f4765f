import kaldiio
import numpy as np
import pytest
import torch
import yaml
from funasr.frontends.wav_frontend import WavFrontend, load_cmvn
from funasr.models.normalize.utterance_mvn import UtteranceMVN

import voxport
from tests.support import shared, shared_clips

SETTINGS = [
    {},
    {"lfr_m": 7, "lfr_n": 6},
    {
        "lfr_m": 4,
        "lfr_n": 9,
        "window": "blackman",
        "n_mels": 40,
        "frame_length": 20,
        "frame_shift": 5,
    },
    {"window": "povey", "snip_edges": False},
    {"fs": 8000, "window": "povey", "snip_edges": False, "upsacle_samples": False},
]


def theirs(samples, **settings):
    x = torch.tensor(samples)[None]
    return WavFrontend(**settings, dither=0.0)(x, [len(samples)])[0][0].numpy()


def assert_same_but_for_rounding(ours, wanted):
    """Rounding is relative to a frame's loudest band, however quiet another one is."""
    assert ours.shape == wanted.shape
    loudest = np.exp(wanted / 2).max(axis=1, keepdims=True)
    assert (abs(np.exp(ours / 2) - np.exp(wanted / 2)) / loudest).max() < 2e-5


@pytest.mark.parametrize("settings", SETTINGS)
def test_every_length_down_to_one_frame(speech, tmp_path, settings):
    config = {"frontend": "WavFrontend", "frontend_conf": settings}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    for length in [*range(400, 2400, 79), 16_000, 300_001]:
        samples = speech[120_000:][:length]
        ours = voxport.features(samples, config=tmp_path, sample_rate=settings.get("fs", 16_000))
        assert_same_but_for_rounding(ours, theirs(samples, **settings))


def test_a_models_folder_supplies_its_cmvn(speech, fsmn_checkpoint):
    folder = fsmn_checkpoint
    wanted = theirs(speech, lfr_m=5, cmvn_file=str(folder / "am.mvn"))
    shift, scale = load_cmvn(folder / "am.mvn").numpy()
    ours = voxport.features(speech, config=folder / "config.yaml")
    assert_same_but_for_rounding(ours / scale - shift, wanted / scale - shift)


@pytest.mark.parametrize("variance", [False, True])
def test_a_configurations_utterance_norm_is_funasrs(speech, tmp_path, variance):
    config = {
        "frontend": "wav_frontend",
        "normalize": "utterance_mvn",
        "normalize_conf": {"norm_vars": variance},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    wanted, _ = UtteranceMVN(norm_vars=variance)(torch.tensor(voxport.features(speech))[None])
    np.testing.assert_allclose(voxport.features(speech, config=tmp_path), wanted[0], atol=1e-4)


def test_funasr_loads_our_cmvn(cli, tmp_path):
    clips = shared_clips()[:3]
    cli("features", *clips, "--lfr-m", 7, "--lfr-n", 6, "--compute-cmvn", tmp_path / "am.mvn")
    settings = {"lfr_m": 7, "lfr_n": 6, "cmvn_file": str(tmp_path / "am.mvn")}
    frames = np.concatenate([theirs(voxport.Recording(c).read(16_000), **settings) for c in clips])
    np.testing.assert_allclose([frames.mean(0), frames.std(0) - 1], 0, atol=1e-3)


def test_kaldiio_reads_our_archive(cli, tmp_path):
    out = tmp_path / "a, b 好"
    cli("features", shared("audio"), "--format", "ark", "--out-dir", out)
    wanted, stored = voxport.features(shared("audio")), kaldiio.load_scp(str(out / "feats.scp"))
    assert list(stored) == list(wanted)
    for name, matrix in wanted.items():
        np.testing.assert_array_equal(stored[name], matrix)
