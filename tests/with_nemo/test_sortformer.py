"""On small models that NeMo's own class and loss have trained: real weights cannot be had here."""

import io
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from nemo.collections.asr.modules.sortformer_modules import SortformerModules
from nemo.collections.asr.parts.utils.vad_utils import ts_vad_post_processing

import voxport
from tests import wrong_files as w
from tests.support import (
    imports_of,
    manifest_of,
    run_in_oldest_onnxruntime,
    scale_weight,
)
from tests.with_nemo import training
from tests.with_nemo.archives import edited
from tests.with_nemo.training import restored
from voxport.build.opening import open_model
from voxport.exporters import RECIPES
from voxport.exporters.nemo import sortformer
from voxport.exporters.nemo.sortformer import StreamingSortformer
from voxport.exporters.nemo.speaker_cache import kept_steps
from voxport.pipelines.diarization import end_to_end
from voxport.runtime.runner import FunctionRunner

OFFLINE, STREAMING = "sortformer", "sortformer-streaming"
DIHARD = {
    "onset": 0.64,
    "offset": 0.74,
    "pad_onset": 0.06,
    "min_duration_on": 0.1,
    "min_duration_off": 0.15,
}


@pytest.fixture(scope="module")
def talk(speech, tmp_path_factory):
    samples = training.conversation(training.voices(speech), np.random.default_rng(1), 600)[0][
        :-777
    ]
    soundfile.write(path := tmp_path_factory.mktemp("talk") / "talk.wav", samples, 16_000, "FLOAT")
    return path


def nemo_diarize(model, path, **options):
    [lines], [probabilities] = model.diarize(
        [str(path)], include_tensor_outputs=True, verbose=False, **options
    )
    seconds, rows = soundfile.info(path).duration, (line.split() for line in lines)
    found = sorted((float(a), min(float(b), seconds), f"speaker_0{who[-1]}") for a, b, who in rows)
    return found, probabilities[0].numpy()


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("name", [OFFLINE, STREAMING])
def test_outputs_span_0_to_1_with_speakers_in_order_of_arrival(trained, speech, name, first):
    samples, labels = training.conversation(
        training.voices(speech), np.random.default_rng(2), 100, first
    )
    found = voxport.speaker_probabilities(samples, model=trained(name)[1])
    assert found.min() < 0.01 < 0.95 < found[:, :2].max(axis=0).min()
    assert ((found > 0.5) == labels)[:, :2].mean() > 0.85


@pytest.mark.parametrize("name", [OFFLINE, STREAMING])
def test_probabilities_and_turns_are_those_of_nemos_diarize(trained, talk, tmp_path, name):
    original, folder = trained(name)
    wanted, probabilities = nemo_diarize(original, talk)
    np.testing.assert_allclose(
        voxport.speaker_probabilities(talk, model=folder), probabilities, atol=1e-3
    )
    assert voxport.diarize(talk, model=folder) == wanted != []
    (rules := tmp_path / "rules.yaml").write_text(yaml.safe_dump({"parameters": DIHARD}))
    wanted, _ = nemo_diarize(original, talk, postprocessing_yaml=str(rules))
    assert voxport.diarize(talk, model=folder, postprocessing=rules) == wanted != []


# From NVIDIA's model card: seconds of latency, then chunk, right context, FIFO and update period.
@pytest.mark.parametrize(
    ("latency", "seconds", "sizes"),
    [
        ("very-high", 30.4, (340, 40, 40, 300)),
        ("high", 10.0, (124, 1, 124, 124)),
        ("low", 1.04, (6, 7, 188, 144)),
        ("ultra-low", 0.32, (3, 1, 188, 144)),
    ],
)
def test_each_latency(trained, talk, latency, seconds, sizes):
    original = restored(folder := trained(STREAMING)[1])
    modules = original.sortformer_modules
    (
        modules.chunk_len,
        modules.chunk_right_context,
        modules.fifo_len,
        modules.spkcache_update_period,
    ) = sizes
    modules.spkcache_len = 188
    ours = voxport.speaker_probabilities(talk, model=folder, latency=latency)
    np.testing.assert_allclose(ours, nemo_diarize(original, talk)[1], atol=1e-3)
    model = open_model(folder / "model.onnx")
    driver, silence = model.contract.speaker_driver(model, latency), np.zeros(500_000, np.float32)
    assert not [*driver.push(silence[: round((seconds - 0.02) * 16_000)])]
    assert [len(steps) for steps in driver.push(silence[:640])] == [sizes[0]]


def test_every_step_matches_from_the_same_state_while_the_cache_is_compressed(trained, talk):
    (original, folder), caches = trained(STREAMING), set()
    model = open_model(folder / "model.onnx")

    def both(inputs):
        with torch.no_grad():
            theirs = original.forward_for_export(*map(torch.tensor, inputs))
        for got, wanted in zip(ours := model.runner.run(inputs), theirs, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-4)
        caches.add(inputs[2].tobytes() if inputs[3] == 64 else b"")
        return ours

    replace(model, runner=FunctionRunner(model.runner.signature, both)).outputs(
        voxport.Recording(talk).read(16_000)
    )
    assert len(caches) > 10


def test_a_consumer_may_pad_its_inputs(trained):
    (original, folder), random = trained(STREAMING), np.random.default_rng(0)
    sizes = {"chunk": (80, 128, 51), "spkcache": (20, 64, 7), "fifo": (5, 64, 0)}
    feed = [
        x
        for steps, width, n in sizes.values()
        for x in (random.standard_normal((1, steps, width), np.float32), np.array([n]))
    ]
    runner = open_model(folder / "model.onnx").runner
    with torch.no_grad():
        wanted = original.forward_for_export(*map(torch.tensor, feed))
    probabilities, steps, lengths = runner.run(feed)
    np.testing.assert_allclose(probabilities[:, :14], wanted[0], atol=1e-4)
    assert (steps.shape, lengths.tolist()) == (wanted[1].shape, wanted[2].tolist())
    assert [t.name for t in runner.signature.inputs] == original.input_names
    assert [t.name for t in runner.signature.outputs] == original.output_names
    assert runner.metadata.keys() >= {"chunk_len", "fifo_len", "spkcache_len", "right_context"}


@settings(max_examples=60)
@given(
    st.integers(0, 999), st.integers(65, 200), st.lists(st.floats(-4, 3), min_size=4, max_size=4)
)
def test_the_cache_keeps_the_steps_that_nemos_does(seed, count, biases):
    logits = np.random.default_rng(seed).normal(biases, 1.5, (count, 4))
    probabilities = (1 / (1 + np.exp(-logits))).astype(np.float32)
    steps, silence = torch.arange(count).float()[None, :, None], torch.tensor([[-1.0]])
    wanted = (
        SortformerModules(spkcache_len=64)
        .eval()
        ._compress_spkcache(steps, torch.tensor(probabilities)[None], silence)[0]
    )
    assert (
        kept_steps(probabilities, StreamingSortformer(spkcache_len=64)).tolist()
        == wanted.ravel().tolist()
    )


@given(
    st.lists(st.sampled_from([0.1, 0.55, 0.7, 0.9]), min_size=1, max_size=30),
    st.integers(1, 7),
    st.fixed_dictionaries(
        dict.fromkeys(["onset", "offset"], st.sampled_from([0.5, 0.64, 0.74]))
        | dict.fromkeys(
            ["pad_onset", "pad_offset", "min_duration_on", "min_duration_off"],
            st.sampled_from([0.0, 0.06, 0.16, 0.3]),
        )
    ),
)
def test_post_processing_is_nemos_in_chunks_of_any_size(probabilities, size, rules):
    if rules["offset"] > rules["onset"] and rules["pad_onset"]:
        # Such rules make many spans, and NeMo's unstable sort shuffles those that are padded to 0.
        probabilities = [0.1] * 4 + probabilities
    track = end_to_end._Track(end_to_end.PostProcessing(**rules), 0.01)
    chunks = (probabilities[at : at + size] for at in range(0, len(probabilities), size))
    found = [span for chunk in chunks for span in track.push(chunk, 8)] + track.finish()
    np.testing.assert_allclose(
        np.ravel(found), ts_vad_post_processing(torch.tensor(probabilities), rules).ravel()
    )


def test_a_stream_gives_turns_as_they_end(trained, talk):
    options, samples = (
        {"model": trained(STREAMING)[1], "latency": "low"},
        voxport.Recording(talk).read(16_000),
    )
    stream, found = voxport.DiarizationStream(**options), []
    for end in range(777, len(samples) + 777, 777):
        found += (closed := stream.push(samples[end - 777 : end]))
        assert all(end / 16_000 - turn.end < 1.2 for turn in closed)
    assert len(found) > 10
    assert sorted(found + stream.finish()) == voxport.diarize(talk, **options)


@pytest.mark.parametrize("length", [0, 1, 160, 511, 1281, 16_001])
@pytest.mark.parametrize("name", [OFFLINE, STREAMING])
def test_short_recordings(trained, speech, name, length):
    samples, folder = speech[352_000:][:length], trained(name)[1]
    steps = voxport.speaker_probabilities(samples, model=folder)
    assert len(steps) == -(-(length // 160) // 8)
    found = voxport.diarize(samples, model=folder)
    assert bool(found) == (steps > 0.5).any()
    assert found or length < 16_000
    assert all(0 <= start < end <= length / 16_000 for start, end, _ in found)


@pytest.mark.parametrize("name", [OFFLINE, STREAMING])
def test_int8_without_torch_and_in_the_oldest_onnxruntime(cli, trained, talk, tmp_path, name):
    folder = trained(name)[1]
    cli("quantize", folder)
    assert "int8 arithmetic" in manifest_of(folder)["files"]["model.int8.onnx"]["layers"].values()
    command = ["diarize", talk, "--model", folder / "model.int8.onnx"]
    assert not imports_of(*command) & {"torch", "nemo", "librosa", "onnx"}
    (tmp_path / "a.rttm").write_text(run_in_oldest_onnxruntime(*command).stdout)
    assert (
        voxport.score(tmp_path / "a.rttm", voxport.diarize([talk], model=folder)).total.der < 0.02
    )


@pytest.mark.parametrize("name", [OFFLINE, STREAMING])
def test_a_wrong_weight_fails_the_gate(cli, trained, tmp_path, name):
    folder = shutil.copytree(trained(name)[1], tmp_path / "copy")
    scale_weight(folder / "model.onnx", "encoder.layers.1.self_attn.linear_pos.weight", 1.05)
    assert "(limit 0.001)" in cli("verify", folder / "model.onnx", code=1).errors[0]


SWAPPED = w.after(lambda g, y, _: g.op("Gather", y, [1, 0, 2, 3], axis=2))
LOGITS = w.dropped(["Sigmoid"], -1)
WRONG = {
    "logits for probabilities": (OFFLINE, "fp32", LOGITS, "not probabilities"),
    "a step late": (OFFLINE, "fp32", w.after(w.shifted), "is off by"),
    "a step late, int8": (OFFLINE, "int8", w.after(w.shifted), "flips"),
    "speakers out of order": (OFFLINE, "int8", SWAPPED, "flips"),
    "squeezed towards one half": (OFFLINE, "int8", w.affine(0.1, 0.45), "at the threshold"),
    "the upper bands lost": (STREAMING, "fp32", w.without_bands(96, 128, 128), "is off by"),
    # These two must not pass as a cache that diverges by rounding.
    "an empty cache": (STREAMING, "fp32", w.not_carried(1), "is off by"),
    "a slight bias": (STREAMING, "fp32", w.affine(0.995), "is off by"),
    "an empty cache, int8": (STREAMING, "int8", w.not_carried(1), "flips"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_fails(cli, trained, tmp_path, name):
    model, precision, fault, cause = WRONG[name]
    file = trained(model)[1] / "model.onnx"
    if precision == "int8":
        cli("quantize", file)
        file = file.with_suffix(".int8.onnx")
    w.assert_fails(file, fault, cause, tmp_path)


def test_a_checkpoints_own_mel_filters_travel_in_the_file(cli, trained, talk, tmp_path):
    original = restored(trained(STREAMING)[1])
    original.preprocessor.bfloat16().float()
    original.save_to(str(tmp_path / "a.nemo"))
    cli(
        "export",
        STREAMING,
        "--checkpoint",
        tmp_path / "a.nemo",
        "--name",
        "a",
        "--out-dir",
        tmp_path,
    )
    files = (tmp_path / "a/model.onnx", trained(STREAMING)[1] / "model.onnx")
    assert [bool(voxport.show(file).file.metadata["tables"]) for file in files] == [True, False]


def test_bad_requests(refusal, trained, talk, monkeypatch):
    offline, streaming = (trained(name)[1] for name in (OFFLINE, STREAMING))
    monkeypatch.setattr(sortformer, "MAX_OFFLINE_SECONDS", 10)
    assert "use sortformer-streaming" in refusal("diarize", talk, "--model", offline)
    assert "--latency takes" in refusal("diarize", talk, "--model", streaming, "--latency", "1")
    assert "does not apply" in refusal("diarize", talk, "--model", streaming, "--num-speakers", 2)
    archive = streaming.with_suffix(".nemo")
    assert f"as {STREAMING}" in refusal(
        "export", OFFLINE, "--checkpoint", archive, "--out-dir", talk.parent
    )


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("encoder", "_target_", "pathlib.Path.touch", "voxport takes ConformerEncoder"),
        ("encoder", "pos_emb_max_len", {"_target_": "os.getcwd"}, "names more code"),
        ("encoder", "pos_emb_max_len", {"cls": "os.getcwd"}, "names more code"),
        ("encoder", "d_model", "${oc.env:HOME}", "is computed"),
        ("encoder", "n_layers", 10**6, "the limit is"),
        ("loss", "_target_", "os.abort", None),
    ],
)
def test_an_archive_names_no_code_and_no_path_escapes(
    cli, trained, tmp_path, section, key, value, cause
):
    with tarfile.open(trained(STREAMING)[1].with_suffix(".nemo")) as source:
        files = {m.name: source.extractfile(m).read() for m in source if m.isfile()}
    config = yaml.safe_load(files.pop("./model_config.yaml"))
    config[section][key] = value
    files |= {"model_config.yaml": yaml.safe_dump(config).encode(), str(tmp_path / "escaped"): b"!"}
    with tarfile.open(tmp_path / "a.nemo", "w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    done = cli(
        "export",
        STREAMING,
        "--checkpoint",
        tmp_path / "a.nemo",
        "--out-dir",
        tmp_path,
        code=2 if cause else 0,
    )
    assert (cause or "") in done.err
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("section", "settings", "cause"),
    [
        ("encoder", {"self_attention_model": "rope"}, "with a RoPE encoder"),
        (
            "encoder",
            {"self_attention_model": "rope", "_target_": "nemo.collections.asr.TransformerEncoder"},
            "with a RoPE encoder",
        ),
        ("encoder", {"conv_context_style": "dcc"}, "encoder.conv_context_style to dcc"),
        ("encoder", {"att_context_size": [70, 13]}, "limits its attention"),
        ("transformer_encoder", {"pre_ln": True}, "transformer_encoder.pre_ln to True"),
        ("sortformer_modules", {"use_learnable_sil_emb": True}, "modules.use_learnable_sil_emb"),
        ("sortformer_modules", {"subsampling_factor": 4}, "values of subsampling_factor"),
        (None, {"high_resolution": True}, "high_resolution to True"),
        (None, {"output_subsampling_factor": 1}, "output_subsampling_factor to 1"),
    ],
)
def test_another_architecture_is_refused_by_name(
    refusal, trained, tmp_path, section, settings, cause
):
    source = trained(STREAMING)[1].with_suffix(".nemo")
    path = edited(source, tmp_path / "a.nemo", lambda c: c.get(section, c).update(settings))
    assert cause in refusal("export", STREAMING, "--checkpoint", path, "--out-dir", tmp_path)


def test_an_unknown_setting_of_the_model_is_reported(trained, tmp_path, warnings):
    source = trained(STREAMING)[1].with_suffix(".nemo")
    path = edited(source, tmp_path / "a.nemo", lambda config: config.update(async_streaming=True))
    RECIPES[STREAMING].load_reference(path)
    assert warnings() == [f"{path} sets async_streaming, which the export and its reference ignore"]


def test_the_manual(run_page, trained, tmp_path):
    shutil.copy(trained(STREAMING)[1].with_suffix(".nemo"), tmp_path / "streaming.nemo")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"parameters": DIHARD}))
    assert run_page("nemo.md")["probabilities"].shape == (375, 4)
