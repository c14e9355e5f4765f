import tracemalloc

import kaldi_native_io
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import voxport
from tests.support import V6, imports_of, shared, snapshot
from voxport.io.cmvn import cmvn_text

NOISE = np.random.default_rng(0).normal(0, 0.1, 20_000).astype(np.float32)


@given(
    st.lists(st.integers(0, 900), max_size=12),
    st.fixed_dictionaries(
        {"lfr_m": st.integers(1, 7), "lfr_n": st.integers(1, 8), "snip_edges": st.booleans()}
    ),
    st.sampled_from([16_000, 22_050]),
)
def test_a_stream_gives_the_offline_result(sizes, options, rate):
    samples, stream = NOISE[: sum(sizes)], voxport.FeatureStream(sample_rate=rate, **options)
    parts = [*map(stream.push, np.split(samples, np.cumsum(sizes, dtype=int))), stream.finish()]
    whole = voxport.features(samples, sample_rate=rate, **options)
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-3)


def test_files_are_written_once_and_drawn(cli, recording, tmp_path):
    command = ["features", recording, "--out-dir", tmp_path, "--plot", tmp_path / "a.png"]
    assert cli(*command).out == f"{tmp_path / 'sample.npy'}\n"
    np.testing.assert_array_equal(np.load(tmp_path / "sample.npy"), voxport.features(recording))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "Skipping" in cli(*command).err
    assert not imports_of(*command[:4]) & {"torch", "funasr", "onnx", "onnxruntime"}


def test_an_archive_replaces_only_our_own(cli, refusal, recording, tmp_path):
    command = ["features", recording, "--out-dir", tmp_path, "--format", "ark"]
    assert cli(*command).out == cli(*command, "--mels", 40).out
    (tmp_path / "feats.scp").write_text("mine")
    assert "was edited" in refusal(*command)


@pytest.mark.parametrize("format", ["npy", "ark"])
def test_a_mistake_costs_no_earlier_result(cli, refusal, recording, tmp_path, format):
    options = ["--out-dir", tmp_path, "--format", format]
    cli("features", recording, *options)
    before = snapshot(tmp_path)
    assert "has no channel 3" in refusal("features", recording, *options, "--channel", 3)
    assert "does not exist" in refusal("features", tmp_path / "typo.wav", *options)
    assert snapshot(tmp_path) == before


def test_another_channel_gets_a_new_result(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.c_[NOISE, NOISE[::-1]], 16_000)
    for channel in (0, 1):
        [file] = voxport.features(path, channel=channel, out_dir=tmp_path)
        np.testing.assert_array_equal(np.load(file), voxport.features(path, channel=channel))


def test_a_name_that_is_too_long_stops_no_other(refusal, tmp_path):
    voxport.features(NOISE, out_dir=tmp_path / "out")
    listing = tmp_path / "wav.scp"
    soundfile.write(tmp_path / "a.wav", NOISE, 16_000)
    listing.write_text(f"{'x' * 300} a.wav\nshort a.wav\n")
    assert "too long" in refusal("features", listing, "--out-dir", tmp_path / "out", code=1)
    assert (tmp_path / "out/short.npy").exists()


def test_an_archive_is_what_kaldis_own_writer_gives(speech, tmp_path):
    clips = [speech, speech[:9], speech[:400]]
    ark, scp = voxport.features(clips, out_dir=tmp_path / "ours", format="ark", lfr_m=3)
    with kaldi_native_io.FloatMatrixWriter(f"ark:{tmp_path}/theirs.ark") as writer:
        for name, matrix in voxport.features(clips, lfr_m=3).items():
            writer.write(name, matrix if len(matrix) else matrix[:, :0])
    assert ark.read_bytes() == (tmp_path / "theirs.ark").read_bytes()
    with kaldi_native_io.RandomAccessFloatMatrixReader(f"scp:{scp}") as reader:
        np.testing.assert_array_equal(reader["audio2"], voxport.features(clips[2], lfr_m=3))
    assert {path.name for path in ark.parent.iterdir()} == {ark.name, scp.name, ".voxport"}


@pytest.mark.parametrize(
    "options",
    [
        {"out_dir": "out"},
        {"out_dir": "out", "format": "ark"},
        {"out_dir": "out", "utterance_norm": "mean-variance", "spec_augment": True},
        {"compute_cmvn": "am.mvn"},
    ],
)
def test_memory_stays_far_below_the_size_of_the_features(speech, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    soundfile.write("long.wav", np.tile(speech, 20), 16_000)
    tracemalloc.start()
    try:
        path, *_ = voxport.features("long.wav", lfr_m=7, **options)  # 134 MB
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    if path.suffix == ".npy":
        wanted = voxport.features("long.wav", lfr_m=7, **options | {"out_dir": None})
        assert np.array_equal(np.load(path), wanted)


def test_a_recording_that_fails_halfway_leaves_nothing(refusal, speech, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.append(speech, np.nan), 16_000, "FLOAT")
    assert "NaN" in refusal("features", tmp_path / "a.wav", "--out-dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_normalisations(speech):
    features = voxport.features(speech, utterance_norm="mean-variance")
    np.testing.assert_allclose([features.mean(0), features.std(0) - 1], 0, atol=1e-4)
    loud, quiet = (voxport.features(speech * gain, peak_normalize=True) for gain in (1, 0.25))
    np.testing.assert_array_equal(loud, quiet)
    assert not voxport.features(
        np.zeros(900), utterance_norm="mean-variance", peak_normalize=True
    ).any()


def test_vad_keeps_the_frames_of_speech(built, speech):
    segments, every = voxport.vad(speech, model=built(V6)), voxport.features(speech)
    inside = [any(a <= i / 100 + 0.0125 < b for a, b in segments) for i in range(len(every))]
    np.testing.assert_array_equal(voxport.features(speech, vad=built(V6)), every[inside])


def test_spec_augment_is_seeded_and_masks_both_ways(speech):
    first, again, other = (voxport.features(speech, spec_augment=True, seed=s) for s in (1, 1, 2))
    plain = voxport.features(speech)
    masked = first == np.float32(plain.mean(dtype=float))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    assert 0 < masked.all(axis=0).sum() <= 40
    assert 0 < masked.all(axis=1).sum() <= 80
    assert 0 < abs(first - plain)[~masked].mean() < 2


def test_a_batch_is_padded_with_lengths(speech):
    batch, lengths = voxport.padded(voxport.features([speech[:400], speech[:16_000], speech[:9]]))
    assert (batch.shape, lengths.tolist()) == ((3, 98, 80), [1, 98, 0])
    assert batch[0, 0].all()
    assert not batch[0, 1:].any()


def test_settings_as_people_save_them(speech, tmp_path):
    cmvn = np.random.default_rng(0).uniform(1, 2, (2, 40)).astype(np.float32)
    config = "# mine\n\nfrontend: WavFrontend\nfrontend_conf:\n  n_mels: 40  # fewer\n"
    for name, text in (("config.yaml", config), ("am.mvn", cmvn_text(cmvn).replace(" ", "\t"))):
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    wanted = (voxport.features(speech, mels=40) + cmvn[0]) * cmvn[1]
    np.testing.assert_array_equal(voxport.features(speech, config=tmp_path), wanted)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--cmvn", "am.mvn", "--utterance-norm", "mean"], "exclude each other"),
        (["--cmvn", "am.mvn"], "the features need 80"),
        (["--window", "kaiser"], "'kaiser' for --window"),
        (["--target-rate", 8], "for --target-rate"),
        (["-"], "stdin is read on its own"),
        (["--frame-shift", 30], "longer than its frame"),
        (["--config", "tabs.yaml"], "line 2"),
        (["bad.wav", "--compute-cmvn", "new.mvn"], "cannot decode"),
    ],
)
def test_bad_requests_write_nothing(refusal, recording, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    files = {"am.mvn": cmvn_text(np.ones((2, 3))), "tabs.yaml": "a:\n\tb: 1", "bad.wav": "?"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cause in refusal("features", recording, *options)
    assert {path.name for path in tmp_path.iterdir()} == set(files)


def test_kaldis_cmvn_statistics_in_binary_and_as_text(refusal, recording, speech, tmp_path):
    published = shared("test-models/fireredvad/cmvn.ark")
    stored = kaldi_native_io.DoubleMatrix.read(str(published))
    sums, squares = stored.numpy()
    mean = sums[:-1] / sums[-1]
    wanted = (voxport.features(speech) - mean) / np.sqrt(squares[:-1] / sums[-1] - mean**2)
    stored.write(str(tmp_path / "text.ark"), False)
    with kaldi_native_io.FloatMatrixWriter(f"ark:{tmp_path}/keyed.ark") as writer:
        writer.write("global", stored.numpy().astype(np.float32))
    for path in (published, tmp_path / "text.ark", tmp_path / "keyed.ark"):
        np.testing.assert_allclose(voxport.features(speech, cmvn=path), wanted, atol=1e-3)
    (tmp_path / "cut.ark").write_bytes(published.read_bytes()[:-1])
    assert "not one whole matrix" in refusal("features", recording, "--cmvn", tmp_path / "cut.ark")
