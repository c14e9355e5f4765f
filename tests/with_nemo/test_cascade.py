import json
import operator
from unittest import mock

import kaldi_native_fbank as knf
import numpy as np
import pytest
import sherpa_onnx
import torch
from nemo.collections.asr.parts.utils import offline_clustering
from sklearn.metrics import adjusted_rand_score

import voxport
from tests.support import (
    V6,
    imports_of,
    run_in_oldest_onnxruntime,
    shared_clips,
)
from voxport.build.opening import open_model
from voxport.exporters import RECIPES
from voxport.exporters.patches import AttributePatch, apply_patches
from voxport.pipelines.diarization import spectral
from voxport.pipelines.diarization.cascade import Cascade
from voxport.pipelines.diarization.clustering import ClusteringOptions
from voxport.pipelines.streaming import whole


def nemo_outputs(model, samples):
    with torch.no_grad():
        return model(
            input_signal=torch.tensor(samples)[None],
            input_signal_length=torch.tensor([len(samples)]),
        )


def assert_on_the_npu(folder, tmp_path):
    [verdict] = voxport.convert(
        target_platform="rk3588", in_model=folder / "model.onnx", out_model=tmp_path / "a.rknn"
    )
    assert not any("Conv" in name for name in verdict.compilation.cpu_operators)


@pytest.mark.parametrize("length", [160, 1000, 47_001, 480_000])
def test_marblenet_gives_nemos_frames_at_any_length_and_in_any_chunks(trained, speech, length):
    original, folder = trained("by-frame")
    wanted = nemo_outputs(original, speech[-length:])[0].softmax(1)[: -(-(length // 160) // 2), 1:]
    model = open_model(folder / "model.onnx")
    driver, chunks = model.contract.driver(model), np.array_split(speech[-length:], 97)
    streamed = [*(out for chunk in chunks for out in driver.push(chunk)), *driver.finish()]
    for ours in (model.outputs(speech[-length:]), np.concatenate(streamed)):
        np.testing.assert_allclose(ours, wanted, atol=2e-4)


def test_the_older_marblenet_gives_nemos_score_for_the_window_around_a_frame(trained, speech):
    original, folder = trained("by-window")
    ours = open_model(folder / "model.onnx").outputs(speech)
    for frame in (10, 93, 96, 200):
        outputs = nemo_outputs(original, speech[frame * 1280 + 640 - 5040 :][:10_080])
        assert ours[frame, 0] == pytest.approx(outputs.softmax(1)[0, 1].item(), abs=2e-4)


@pytest.mark.parametrize("name", ["by-frame", "by-window"])
def test_marblenet_in_vad_in_int8_and_on_an_rk3588(cli, trained, recording, tmp_path, name):
    folder = trained(name)[1]
    cli("quantize", folder)
    command = ["vad", recording, "--model", folder / "model.int8.onnx", "--format", "json"]
    segments = json.loads(run_in_oldest_onnxruntime(*command).stdout)
    assert 6 < segments[0]["start"] < 8.5
    assert not imports_of(*command) & {"torch", "nemo"}
    assert voxport.vad(np.zeros(0), model=folder) == []
    assert_on_the_npu(folder, tmp_path)


@pytest.mark.parametrize("length", [3000, 24_001, 100_000])
def test_titanet_gives_nemos_embedding_from_samples(trained, speech, length):
    original, folder = trained("titanet")
    ours = open_model(folder / "model.onnx").outputs(speech[None, None, -length:])
    assert (
        torch.cosine_similarity(torch.tensor(ours), nemo_outputs(original, speech[-length:])[1])
        > 0.9999
    )
    assert (
        torch.cosine_similarity(
            torch.tensor(ours), nemo_outputs(original, speech[150_000:][:length])[1]
        )
        < 0.95
    )


def test_the_titanet_references_windows_are_nemos(trained, speech):
    (original, folder), windows = trained("titanet"), speech[-48_002:].reshape(2, -1)
    ours = RECIPES["titanet"].load_reference(folder.with_suffix(".nemo")).windows(windows)
    wanted = torch.cat([nemo_outputs(original, window)[1] for window in windows])
    np.testing.assert_allclose(ours, wanted, atol=1e-3)


def sherpas_features(samples):
    """Its front end is not quite NeMo's: the mels end 400 Hz lower, for one."""
    options = knf.FbankOptions()
    frame, mel = options.frame_opts, options.mel_opts
    frame.dither, frame.remove_dc_offset, frame.window_type = 0, False, "hann"
    mel.num_bins, mel.low_freq, mel.high_freq, mel.is_librosa = 80, 0, -400, True
    (fbank := knf.OnlineFbank(options)).accept_waveform(16_000, samples)
    x = torch.tensor(np.array([*map(fbank.get_frame, range(fbank.num_frames_ready))]))
    return ((x - x.mean(0)) / (x.var(0, correction=0).clamp(1e-5).sqrt() + 1e-5)).T[None]


def test_titanet_in_sherpa_onnx_in_int8_and_on_an_rk3588(cli, trained, speech, tmp_path):
    original, folder = trained("titanet")
    samples = speech[-80_000:] + np.random.default_rng(0).normal(0, 0.003, 80_000).astype("f4")
    with torch.no_grad():
        x = sherpas_features(samples)
        encoded, length = original.encoder(audio_signal=x, length=torch.tensor([x.shape[2]]))
        wanted = original.decoder(encoder_output=encoded, length=length)[1]
    cli("quantize", folder)
    for name, cosine in (("model.onnx", 0.9999), ("model.int8.onnx", 0.99)):
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(str(folder / name))
        extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
        (stream := extractor.create_stream()).accept_waveform(16_000, samples)
        stream.input_finished()
        assert torch.cosine_similarity(torch.tensor([extractor.compute(stream)]), wanted) > cosine
    assert_on_the_npu(folder, tmp_path)


def test_both_pipelines_run_on_marblenet_and_titanet(cli, trained, built, recording):
    command = ["diarize", recording, "--embedding", trained("titanet")[1], "--num-speakers", 2]
    cascade = [*command, "--pipeline", "cascade", "--model", trained("by-frame")[1]]
    assert {line.split()[7] for line in cli(*cascade).out.splitlines()} == {
        "speaker_00",
        "speaker_01",
    }
    assert cli(*command, "--model", built("pyannote-segmentation-3.0")).out


@pytest.fixture(scope="module")
def real(built, campplus):
    return open_model(built(V6) / "model.onnx").vad_pipeline, open_model(
        campplus / "model.onnx"
    ).embedder()


def spread(points, labels):
    return sum(
        points[labels == label].var(axis=0).sum() * (labels == label).sum() for label in {*labels}
    )


NO_FORK = "torch 2.16 removed torch.jit.fork and wait, which NeMo's clustering calls."
SEQUENTIAL_FORK = AttributePatch(torch.jit, "fork", operator.call, NO_FORK)
SEQUENTIAL_WAIT = AttributePatch(torch.jit, "wait", lambda result: result, NO_FORK)


@apply_patches(SEQUENTIAL_FORK, SEQUENTIAL_WAIT)
def test_on_the_same_embeddings_the_clusters_are_nemos(real, speech, monkeypatch):
    clips = [voxport.Recording(path).read(16_000) for path in shared_clips()]
    kmeans = mock.Mock(wraps=offline_clustering.kmeans_torch)
    monkeypatch.setattr(offline_clustering, "kmeans_torch", kmeans)
    for samples in [speech, *clips, np.concatenate(clips[:4])]:
        whole(cascade := Cascade(*real, ClusteringOptions()), samples)
        theirs = (
            offline_clustering.SpeakerClustering()
            .forward_infer(
                torch.tensor(
                    np.concatenate([part for scale in cascade.embeddings for part in scale])
                ),
                torch.tensor(np.concatenate(cascade.windows)),
                torch.tensor([len(windows) for windows in cascade.windows]),
                torch.ones(1, 3),
                max_rp_threshold=0.25,
                enhanced_count_thres=80,
            )
            .numpy()
        )
        ours, points = cascade.labels(), kmeans.call_args.kwargs["X"].numpy()
        assert len({*ours}) == len({*theirs})
        assert adjusted_rand_score(theirs, ours) > 0.9
        # Only k-means' random start may part the two, and then ours is the tighter result.
        assert spread(points, ours) <= spread(points, theirs) + 1e-6


def test_the_cascade_with_real_weights(real, built, campplus, recording, speech, monkeypatch):
    options = {"pipeline": "cascade", "model": built(V6), "embedding": campplus}

    def der():
        return voxport.score(
            recording.with_suffix(".rttm"), voxport.diarize([recording], **options, num_speakers=2)
        ).total.der

    assert der() < 0.25
    monkeypatch.setattr(spectral, "_MAX_POINTS", 50)  # as for a long recording
    assert der() < 0.3
    for length in (0, 500, 9000, 20_000):
        turns = voxport.diarize(speech[180_000:][:length], **options)
        assert bool(turns) == (length > 500)
        assert all(0 <= start < end <= length / 16_000 for start, end, _ in turns)
