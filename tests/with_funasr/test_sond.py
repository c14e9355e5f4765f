"""On FunASR's own classes with fitted weights: the real ones cannot be had here."""

import functools
import shutil
from itertools import combinations

import numpy as np
import pytest
import soundfile
import torch
import yaml
from funasr.frontends.wav_frontend import WavFrontend
from scipy.ndimage import median_filter

import voxport
from tests import wrong_files as w
from tests.support import assert_converts, imports_of
from voxport.build.opening import open_model
from voxport.exporters.funasr.legacy_imports import MODULES
from voxport.io.labels import read_rttm

CODES = sorted(sum(1 << k for k in group) for n in range(5) for group in combinations(range(16), n))
EXCERPT_OFFSET, EXCERPT_SECONDS = 5, 13.37
QUIET = {"dropout_rate": 0.0}
CONV = {"num_layers": 3, "kernel_size": 1, "auxiliary_states": False, **QUIET}
FRONT_END = {"window": "povey", "snip_edges": False, "dither": 0.0}
# The sizes of FunASR's two published configurations.
ALIMEETING = {
    "frontend": "wav_frontend",
    "frontend_conf": FRONT_END,
    "token_list": [*map(str, CODES)],
    "model_conf": {"max_spk_num": 16},
    "encoder": "resnet34",
    "encoder_conf": {"pooling_type": "window_shift", "pool_size": 20, "stride": 1},
    "speaker_encoder": "conv",
    "speaker_encoder_conf": {"input_units": 256, "num_units": 256, "out_units": 256, **CONV},
    "ci_scorer": "dot",
    "cd_scorer": "san",
    "cd_scorer_conf": {
        "input_size": 512, "output_size": 512, "out_units": 1, "attention_heads": 4,
        "linear_units": 1024, "num_blocks": 4, "input_layer": "null", **QUIET,
    },
    "decoder": "fsmn",
    "decoder_conf": {
        "in_units": 32, "out_units": 2517, "filter_size": 31, "fsmn_num_layers": 6,
        "dnn_num_layers": 1, "num_memory_units": 512, "ffn_inner_dim": 512, **QUIET,
    },
}  # fmt: skip
CALLHOME = ALIMEETING | {
    "frontend_conf": FRONT_END | {"fs": 8000, "upsacle_samples": False},
    "model_conf": {"max_spk_num": 16, "normalize_speech_speaker": True},
    "encoder": "resnet34_sp_l2reg",
    "speaker_encoder": None,
    "ci_scorer": "conv",
    "ci_scorer_conf": {"input_units": 512, "num_units": 512, "out_units": 1, **CONV},
    "decoder_conf": ALIMEETING["decoder_conf"] | {"num_memory_units": 16},
}
SMALL_RESNET = {"layers_in_block": [1, 1, 1, 1], "filters_in_block": [8, 16, 32, 64]}
SMALL = ALIMEETING | {
    "encoder_conf": ALIMEETING["encoder_conf"] | SMALL_RESNET,
    "cd_scorer_conf": ALIMEETING["cd_scorer_conf"]
    | {"num_blocks": 1, "output_size": 32, "linear_units": 64},
    "decoder_conf": ALIMEETING["decoder_conf"] | {"fsmn_num_layers": 2, "num_memory_units": 64},
}
CONFIGS = {"alimeeting": ALIMEETING, "callhome": CALLHOME, "small": SMALL}


RESNETS = MODULES["resnet34_encoder"]
ENCODERS = {
    "resnet34": RESNETS.ResNet34Diar,
    "resnet34_sp_l2reg": RESNETS.ResNet34SpL2RegDiar,
    "sv resnet34": RESNETS.ResNet34,
    "sv resnet34_sp_l2reg": RESNETS.ResNet34_SP_L2Reg,
}


def funasrs_sond(config):
    """Put together as FunASR's own task did it, and not by the exporter that is under test."""
    conv = MODULES["conv_encoder"].ConvEncoder
    encoder = ENCODERS[config["encoder"]](input_size=80, **config["encoder_conf"])
    speakers = config["speaker_encoder"] and conv(**config["speaker_encoder_conf"])
    is_dot = config["ci_scorer"] == "dot"
    return (
        MODULES["e2e_diar_sond"]
        .DiarSondModel(
            **dict.fromkeys(("frontend", "specaug", "profileaug", "normalize")),
            vocab_size=len(CODES),
            token_list=config["token_list"],
            encoder=encoder,
            speaker_encoder=speakers,
            ci_scorer=MODULES["ci_scorers"].DotScorer()
            if is_dot
            else conv(**config["ci_scorer_conf"]),
            cd_scorer=MODULES["self_attention_encoder"].SelfAttentionEncoder(
                **config["cd_scorer_conf"]
            ),
            decoder=MODULES["fsmn_encoder"].FsmnEncoder(**config["decoder_conf"]),
            **config["model_conf"],
        )
        .eval()
    )


def voice_profiles(model, x):
    """What the speech encoder makes of the frames in which each of the call's two talks alone."""
    solos = (x[:, 1110:1440], x[:, 2200:2780])
    steps = (model.encoder(solo, torch.tensor([solo.shape[1]]))[0] for solo in solos)
    return torch.stack([each.mean(dim=1) for each in steps], dim=1)


def fbank(config, samples):
    return WavFrontend(**config["frontend_conf"])(torch.tensor(samples)[None], [len(samples)])[0]


def logits(model, x, profiles):
    lengths = (torch.tensor([tensor.shape[1]]) for tensor in (x, profiles))
    return model.prediction_forward(x, next(lengths), profiles, next(lengths))[0]


def fit_norms(module, *inputs):
    """Batch norms that match real speech, so that the signal survives every layer."""
    for norm in module.modules():
        if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
            norm.momentum = 1
    with torch.no_grad():
        module.train()(*inputs)
    module.eval()


@torch.no_grad()
def build_decoder_batch(model, config, profiles, recording, offset, duration):
    """The decoder's inputs for both orders of the profiles, and the labelled powerset classes."""
    sample_rate = config["frontend_conf"].get("fs", 16_000)
    samples = voxport.Recording(recording, offset=offset, duration=duration).read(sample_rate)
    decoder_inputs = []
    with model.decoder.register_forward_pre_hook(lambda _, inputs: decoder_inputs.append(inputs)):
        for ordered_profiles in (profiles, profiles.flip(1)):
            logits(model, fbank(config, samples), ordered_profiles)
    scores, lengths = (torch.cat(parts) for parts in zip(*decoder_inputs, strict=True))
    classes = torch.zeros(scores.shape[1], dtype=torch.long)
    for turn in read_rttm(recording.with_suffix(".rttm"))["sample"]:
        start, end = (int((time - offset) / 0.08) for time in (turn.start, turn.end))
        classes[start:end] |= 1 + (turn.speaker == "speaker91")
    return scores, lengths, torch.cat([classes, torch.tensor([0, 2, 1, 3])[classes]])


@pytest.fixture(scope="module")
def fitted(cli, recording, tmp_path_factory):
    """A model whose decoder is briefly trained on the call's labels, and its exported folder."""

    @functools.cache
    def make(name):
        config, home = CONFIGS[name], tmp_path_factory.mktemp(name)
        torch.manual_seed(0)
        model = funasrs_sond(config)
        x = fbank(
            config, voxport.Recording(recording).read(config["frontend_conf"].get("fs", 16_000))
        )
        fit_norms(model.encoder, x, torch.tensor([x.shape[1]]))
        with torch.no_grad():
            # Without their common part, two voices are as unlike as in a trained model.
            steps = model.encoder(x, torch.tensor([x.shape[1]]))[0]
            model.encoder.resnet1_dense.bias -= steps[0, 90:].mean(0)
            for layer in model.speaker_encoder.modules() if model.speaker_encoder else ():
                if isinstance(layer, torch.nn.Conv1d):
                    layer.weight *= 3
                    layer.bias *= 0
            profiles = voice_profiles(model, x)
        # The decoder generalises to other excerpts only by chance, so it also trains on the one
        # whose decisions a test asserts.
        excerpts = [(0, None)] + [(EXCERPT_OFFSET, EXCERPT_SECONDS)] * (name != "small")
        batches = [
            build_decoder_batch(model, config, profiles, recording, offset, duration)
            for offset, duration in excerpts
        ]
        optimizer = torch.optim.Adam(
            model.decoder.parameters(), 5e-4 if name == "alimeeting" else 3e-3
        )
        for _ in range(40 if name == "alimeeting" else 120):
            optimizer.zero_grad()
            for scores, lengths, classes in batches:
                noisy = scores + torch.randn_like(scores) * scores.std(dim=(0, 1)) * 0.1
                outputs = model.decoder(noisy, lengths)[0].flatten(0, 1)
                torch.nn.functional.cross_entropy(outputs, classes).backward()
            optimizer.step()
        torch.save(model.state_dict(), home / "sond.pb")
        (home / "sond.yaml").write_text(yaml.safe_dump(config))
        np.savez(home / "profiles.npz", ann=profiles[0, 0], bob=profiles[0, 1])
        cli("export", "sond", "--checkpoint", home, "--name", "sond", "--out-dir", home)
        return model, profiles, home

    return make


@pytest.mark.parametrize("name", ["alimeeting", "callhome"])
def test_both_published_configurations_at_several_lengths(fitted, recording, name):
    original, profiles, home = fitted(name)
    ours, decided = open_model(home / "sond/model.onnx"), set()
    speech = voxport.Recording(recording, offset=EXCERPT_OFFSET).read(
        rate := ours.contract.sample_rate
    )
    others = torch.cat([profiles.flip(1), torch.randn(1, 3, 256)], dim=1)
    for seconds, enrolled in (
        (0.33, profiles),
        (4, others),
        (6.4, profiles),
        (EXCERPT_SECONDS, profiles),
    ):
        samples = speech[: int(seconds * rate)]
        with torch.no_grad():
            wanted = logits(original, fbank(CONFIGS[name], samples), enrolled).softmax(1).numpy()
        np.testing.assert_allclose(
            ours.contract.given_profiles(ours.runner, samples, enrolled[0].numpy()),
            wanted,
            atol=1e-3,
        )
        decided |= {*wanted.argmax(axis=1)}
    assert decided >= {0, 1, 2}
    swapped = (
        ours.contract.given_profiles(ours.runner, samples, p[0].numpy())
        for p in (profiles, profiles.flip(1))
    )
    assert abs(next(swapped) - next(swapped)).max() > 0.1


@pytest.mark.parametrize("chunks", [1, 4])
def test_turns_are_the_powerset_smoothed_as_funasr_does(fitted, speech, chunks):
    original, profiles, home = fitted("small")
    samples, votes = speech[: 192_000 + chunks * 64_000], np.zeros((2, 1200 + chunks * 400))
    for start in range(0, chunks * 400, 400):
        with torch.no_grad():
            x = fbank(SMALL, samples[start * 160 :][:256_000])
            codes = np.take(CODES, logits(original, x, profiles).argmax(1).numpy()).repeat(8)
        enrolled = np.flatnonzero(codes < 4)  # any other step takes the nearest of these
        codes = codes[enrolled[abs(np.c_[:1600] - enrolled).argmin(axis=1)]]
        votes[:, start : start + 1600] += (codes >> np.c_[:2] & 1) - 0.5
    turns = voxport.diarize(samples, model=home / "sond", profiles=home / "profiles.npz")
    for bit, name in enumerate(["ann", "bob"]):
        smooth = median_filter((votes[bit] > 0) * 1, 83, mode="constant")
        edges = np.flatnonzero(np.diff(smooth, prepend=0, append=0)).reshape(-1, 2)
        wanted = [(start / 100, end / 100) for start, end in edges if end - start > 10]
        assert [turn[:2] for turn in turns if turn.speaker == name] == wanted != []


def test_int8_decides_alike_without_torch(cli, fitted, recording, speech):
    _, [profiles], home = fitted("small")
    cli("quantize", home / "sond")
    command = [
        "diarize",
        recording,
        "--model",
        home / "sond/model.int8.onnx",
        "--profiles",
        home / "profiles.npz",
    ]
    (home / "found.rttm").write_text(cli(*command).out)
    turns = voxport.diarize([recording], model=command[3], profiles=home / "profiles.npz")
    assert voxport.score(home / "found.rttm", turns).total.der == pytest.approx(0, abs=1e-6)

    def decisions(name):
        model = open_model(home / "sond" / name)
        run = functools.partial(model.contract.given_profiles, model.runner)
        chunks = (speech[start:][:256_000] for start in range(0, 256_001, 64_000))
        return np.concatenate([run(chunk, profiles.numpy()) for chunk in chunks]).argmax(axis=1)

    # By steps: after the median filter, a single flip can add or remove a turn of half a second.
    assert (decisions("model.onnx") != decisions("model.int8.onnx")).mean() <= 0.01
    assert not imports_of(*command) & {"torch", "funasr", "scipy"}


WRONG = {
    "probabilities for logs": (w.exponential, "not log-probabilities"),
    "a step late": (w.after(w.shifted), "is off by"),
    "the profiles in reverse": (
        w.before(lambda g, x: g.op("Gather", x, [1, 0, *range(2, 16)], axis=1), 1),
        "is off by",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_fails(fitted, tmp_path, name):
    w.assert_fails(fitted("small")[2] / "sond/model.onnx", *WRONG[name], tmp_path)


def save_xvector(folder, encoder, speech):
    pooling = {"pooling_dim": [2, 3] if encoder == "resnet34" else [2]}
    config = {"frontend": "wav_frontend", "frontend_conf": FRONT_END, "encoder": encoder}
    config |= {"encoder_conf": SMALL_RESNET, "pooling_type_conf": pooling}
    torch.manual_seed(0)
    network = ENCODERS[f"sv {encoder}"](input_size=80, **SMALL_RESNET)
    pooled = MODULES["statistic_pooling"].StatisticPooling(**pooling)
    dense = MODULES["sv_decoder"].DenseDecoder(10, 2 * network.output_size())
    model = (
        MODULES["e2e_sv"].ESPnetSVModel(10, [], *[None] * 4, network, None, pooled, dense).eval()
    )
    fit_norms(model.encoder, fbank(config, speech), torch.tensor([3000]))
    folder.mkdir(exist_ok=True)
    torch.save(model.state_dict(), folder / "sv.pb")
    (folder / "sv.yaml").write_text(yaml.safe_dump(config))
    return model, config


@pytest.fixture
def voices(speech, tmp_path):
    (folder := tmp_path / "voices").mkdir()
    for name, samples in (("ann", speech[178_000:230_001]), ("bob", speech[352_000:444_000])):
        soundfile.write(folder / f"{name}.wav", samples, 16_000)
    return folder


@pytest.mark.parametrize("encoder", ["resnet34", "resnet34_sp_l2reg"])
def test_recordings_are_enrolled_by_funasrs_xvector(
    cli, fitted, speech, recording, voices, tmp_path, encoder
):
    (model, config), vectors = save_xvector(tmp_path, encoder, speech), {}
    cli("export", "xvector", "--checkpoint", tmp_path, "--name", "xvector", "--out-dir", tmp_path)
    cli("quantize", tmp_path / "xvector")
    for name in ("ann", "bob"):
        samples = voxport.Recording(voices / f"{name}.wav").read(16_000)
        with torch.no_grad():
            steps, _ = model.encode(x := fbank(config, samples), torch.tensor([x.shape[1]]))
            vectors[name] = model.decoder(model.pooling_layer(steps))[1]["resnet1_dense"].numpy()
        ours = open_model(tmp_path / "xvector/model.onnx").outputs(samples[None, None])
        np.testing.assert_allclose(ours, vectors[name], atol=1e-4)
    options = {"model": fitted("small")[2] / "sond", "build_dir": tmp_path}
    enrolled = voxport.diarize(recording, profiles=voices, **options)
    assert enrolled == voxport.diarize(recording, profiles=vectors, **options) != []


@pytest.mark.parametrize("target", ["openvino", "ort"])
def test_both_models_convert(cli, fitted, speech, tmp_path, target):
    home = fitted("small")[2]
    assert_converts(home / "sond/model.onnx", target, tmp_path, home)
    save_xvector(tmp_path, "resnet34", speech)
    cli("export", "xvector", "--checkpoint", tmp_path, "--name", "xvector", "--out-dir", tmp_path)
    assert_converts(tmp_path / "xvector/model.onnx", target, tmp_path, tmp_path)


def test_the_manual(run_page, fitted, fsmn, fsmn_checkpoint, speech, voices, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXPORT_MODELS", str(fsmn_checkpoint.parent))
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))  # no other test's SOND is in it
    shutil.copytree(fitted("small")[2], tmp_path / "sond-model")
    save_xvector(tmp_path / "xvector-model", "resnet34", speech)
    run_page("funasr.md", fsmn)
    assert len(list(tmp_path.glob("build/sond-*/model.onnx"))) == 1


def test_bad_requests(refusal, fitted, campplus, recording, tmp_path):
    home = fitted("small")[2]
    np.save(tmp_path / "short.npy", np.ones(192))
    for cause, options in {
        "takes --profiles": [],
        "must be 256 finite numbers": ["--profiles", tmp_path / "short.npy"],
        "xvector model it was trained with": ["--profiles", recording, "--embedding", campplus],
        "xvector has no default weights": ["--profiles", recording, "--build-dir", tmp_path],
    }.items():
        assert cause in refusal("diarize", recording, "--model", home / "sond", *options)
    shutil.copy(home / "sond.pb", tmp_path)
    for cause, text in {
        "not plain YAML": "encoder: !!python/object/apply:os.getcwd []",
        "the limit is 256": yaml.safe_dump(SMALL | {"decoder_conf": {"fsmn_num_layers": 10**9}}),
        "voxport takes resnet34": yaml.safe_dump(SMALL | {"encoder": "os.system"}),
    }.items():
        (tmp_path / "sond.yaml").write_text(text)
        assert cause in refusal("export", "sond", "--checkpoint", tmp_path, "--out-dir", tmp_path)
