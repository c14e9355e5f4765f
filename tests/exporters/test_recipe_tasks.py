"""A recipe for each task, front end and feed, on small seeded networks."""

import json
import re
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import voxport
from tests.support import (
    PYANNOTE,
    in_new_process,
    manifest_of,
    run_in_oldest_onnxruntime,
    shared,
)
from voxport.build.opening import open_model

HEADER = """
import numpy as np, torch
from torch import nn
from voxport.exporters import *

class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run, self.m = forward, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.run(self.m, *inputs)

def recipe(make, **options):
    def load(path):
        torch.manual_seed(0)
        return make()
    return model_recipe("mine", weights=__file__, load=load, **options)

def loudness(x, hop):
    return (x.reshape(1, -1, hop).square().mean(dim=2) + 1e-9).log10()
"""
EMBEDDING = """
    RECIPE = recipe(
        lambda: Net(
            lambda m, x: m.b(m.a(x.transpose(1, 2)).relu().mean(dim=2)),
            a=nn.Conv1d(80, 64, 5), b=nn.Linear(64, 32),
        ),
        task="embedding", front_end=fbank(), normalize="mean", feed=Whole(),
    )
"""
RECIPES = {
    "an embedding on fbank": EMBEDDING,
    "a GRU by frame, on whole mels": """
        RECIPE = recipe(
            lambda: Net(
                lambda m, x: 20 * m.c(m.b(m.a(x / 8).transpose(1, 2))[0]),
                a=nn.Conv1d(40, 32, 5, stride=2), b=nn.GRU(32, 32, batch_first=True),
                c=nn.Linear(32, 5),
            ),
            task="frame classification", front_end=mel(feat_dim=40), channels_first=True,
            feed=Whole(10), scores="logits",
        )
    """,
    "keywords in windows of MFCCs": """
        RECIPE = recipe(
            lambda: Net(
                lambda m, x: m.b(m.a(x / 16).relu().mean(dim=2)).log_softmax(1),
                a=nn.Conv1d(40, 32, 3), b=nn.Linear(32, 4),
            ),
            task="clip classification", front_end=mfcc(feat_dim=40), channels_first=True,
            feed=Windows(1, hop=0.5), scores="log-probabilities",
        )
    """,
    "tags of a whole waveform": """
        RECIPE = recipe(
            lambda: Net(
                lambda m, x: m.b(m.a(x).abs().mean(dim=2)),
                a=nn.Conv1d(1, 32, 64, stride=32), b=nn.Linear(32, 6),
            ),
            task="clip classification", channels_first=True, normalize="mean-variance",
            feed=Whole(), scores="logits", multi_label=True, sample_rate=8000,
        )
    """,
    "a segmentation with a probability for each speaker": """
        RECIPE = recipe(
            lambda: Net(
                lambda m, x: m.b(m.a(x / 16).relu()), a=nn.Linear(80, 32), b=nn.Linear(32, 3)
            ),
            task="segmentation", front_end=fbank(), feed=Windows(5, hop=2.5), scores="logits",
            multi_label=True,
        )
    """,
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def recipe(text):
        (tmp_path / "mine.py").write_text(HEADER + textwrap.dedent(text))
        return "--recipe", "mine.py"

    return recipe


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_takes_a_model_through_every_command(cli, write, tmp_path, recording, name):
    recipe = write(RECIPES[name])
    cli("export", *recipe)
    cli("quantize", *recipe)
    cli("convert", "rknn", "--target-platform", "rk3588", *recipe)
    cli(
        "verify",
        *recipe,
        "--explain",
        "--audio",
        recording,
        "--html",
        "a.html",
        "--markdown",
        "a.md",
    )
    assert "simulated in fp16" in cli("verify", *recipe, "--simulate", "fp16").out
    timings = json.loads(
        cli("bench", *recipe, "--seconds", 5, "--rounds", 1, "--threads", 1, "--json").out
    )
    assert [bool(timing["parity"]["frames"]) for timing in timings] == [True, True]
    cli("board-kit", "build/mine/model.rk3588.rknn", *recipe)
    files = manifest_of(tmp_path / "build/mine")["files"]
    assert set(files) == {"model.onnx", "model.int8.onnx", "model.rk3588.rknn"}
    assert files["model.int8.onnx"]["size"] < 0.8 * files["model.onnx"]["size"]


@pytest.mark.parametrize("origin", ["PyTorch", "ONNX"])
def test_streaming_lstm_quantizes_and_converts_for_rknn(cli, write, tmp_path, origin):
    """PyTorch's exporter writes `layout=0`, which a user's own ONNX file may hold too."""
    recipe = write("""
        def forward(m, x, h, c):
            hidden, (h, c) = m.lstm(x / 8 - 1, (h, c))
            return torch.sigmoid(16 * m.head(hidden)), h, c

        RECIPE = recipe(
            lambda: Net(forward, lstm=nn.LSTM(40, 64, batch_first=True), head=nn.Linear(64, 1)),
            task="voice activity", front_end=fbank(feat_dim=40),
            feed=Frames(4, states={"h": (1, 1, 64), "c": (1, 1, 64)}),
        )
    """)
    cli("export", *recipe)
    model = onnx.load(path := tmp_path / "build/mine/model.onnx")
    [lstm] = [node for node in model.graph.node if node.op_type == "LSTM"]
    assert "layout" not in [attribute.name for attribute in lstm.attribute]
    if origin == "ONNX":
        lstm.attribute.append(onnx.helper.make_attribute("layout", 0))
        onnx.save(model, path := tmp_path / "model.onnx")
    cli("quantize", path, *recipe)
    quantized = onnx.load(path.with_suffix(".int8.onnx"))
    assert "DynamicQuantizeLSTM" in [node.op_type for node in quantized.graph.node]
    output = cli("convert", "rknn", "--target-platform", "rk3588", "--in-model", path, *recipe).out
    assert re.search(r"quick +pass", output)


def test_a_traced_file_runs_in_the_oldest_onnxruntime(cli, write):
    assert "TorchScript" not in cli("export", *write(EMBEDDING)).err
    timed = "bench", "build/mine/model.onnx", "--no-parity", "--seconds", 2, "--rounds", 1
    done = run_in_oldest_onnxruntime(*timed)
    assert done.returncode == 0, done.stderr


def test_a_module_that_computes_otherwise_when_traced_is_refused(refusal, write):
    two_faced = EMBEDDING.replace(
        ".mean(dim=2)", ".mean(dim=2).add(torch.onnx.is_in_onnx_export())"
    )
    assert "It was not written" in refusal("export", *write(two_faced), code=1)


def test_a_small_error_in_a_few_stable_frames_is_not_excused(refusal, write):
    exact = "(loudness(x[:, : x.shape[1] // 160 * 160], 160)[..., None] + 4).tanh()"
    first_frame = "(torch.arange(x.shape[1] // 160) == 0)[:, None] * 2e-3"
    net = f"lambda: Net(lambda m, x: {exact} + {first_frame} * torch.onnx.is_in_onnx_export())"
    recipe = f"RECIPE = recipe({net}, task='voice activity', feed=Whole(), scores='logits')"
    assert "is off by" in refusal("export", *write(recipe), code=1)


FEEDS = {
    "frames": "Frames(320)",
    "frames with context": "Frames(640, context=160)",
    "overlapping windows": "Windows(2, hop=0.5)",
    "whole, in chunks": "Whole(7)",
}


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_detector_finds_a_burst_where_it_is(cli, write, feed):
    cut = "x[:, 160:]" if "context" in feed else "x[:, : x.shape[1] // 160 * 160]"
    net = f"lambda: Net(lambda m, x: 9 * (loudness({cut}, 160) + 4))"
    as_frames = net.replace("+ 4))", "+ 4)[..., None])")
    cli(
        "export",
        *write(
            f"RECIPE = recipe({as_frames}, task='voice activity', feed={feed}, scores='logits')"
        ),
    )
    samples = np.zeros(60 * 16_000, np.float32)
    samples[50 * 16_000 : 53 * 16_000] = 0.1
    [segment] = voxport.vad(samples, model="mine")
    assert segment == pytest.approx((50, 53), abs=0.011)


def test_a_windows_one_output_stands_for_its_centre(cli, write):
    net = "lambda: Net(lambda m, x: 99 * (x.abs().mean(dim=1, keepdim=True) - 0.05))"
    feed = "Windows(1, hop=0.1)"
    cli(
        "export",
        *write(f"RECIPE = recipe({net}, task='voice activity', feed={feed}, scores='logits')"),
    )
    samples = np.zeros(20 * 16_000, np.float32)
    samples[10 * 16_000 : 13 * 16_000] = 0.1
    [segment] = voxport.vad(samples, model="mine")
    assert segment == pytest.approx((10, 13), abs=0.051)


def test_a_front_end_of_the_users_own_needs_the_recipe_to_run(cli, write, recording):
    recipe = write("""
        def energies(samples):
            return np.log10(np.square(samples.reshape(-1, 160)).mean(axis=1, keepdims=True) + 1e-9)

        RECIPE = recipe(
            lambda: Net(lambda m, x: torch.sigmoid(3 * (x + 5.5))),
            task="voice activity", front_end=energies, feed=Frames(800),
        )
    """)
    cli("export", *recipe)
    without = in_new_process("vad", recording, "--model", "mine")
    assert without.returncode == 2
    assert "Pass that file as --recipe" in without.stderr
    found = in_new_process(
        "vad", recording, recording.with_name("tst00.wav"), "--model", "mine", *recipe, "--jobs", 2
    )
    assert (found.returncode, " -- " in found.stdout) == (0, True), found.stderr


def test_an_onnx_file_with_extra_inputs_gives_what_upstreams_own_wrapper_does(cli, write, speech):
    from silero_vad.utils_vad import OnnxWrapper

    path = shared("test-models/silero-vad-v5/silero_vad.onnx")
    recipe = write(f"""
        RECIPE = model_recipe(
            "mine", task="voice activity", weights={str(path)!r}, extra_inputs={{"sr": 16000}},
            feed=Frames(512, context=64, states={{"state": (2, 1, 128)}}),
        )
    """)
    cli("export", *recipe)
    wanted = OnnxWrapper(str(path)).audio_forward(torch.tensor(speech), 16_000)[0]
    got = open_model(Path("build/mine/model.onnx")).outputs(speech)[:, 0]
    np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_a_segmentation_file_diarizes_as_the_built_in_model_does(cli, write, built, recording):
    path = built(PYANNOTE) / "model.onnx"
    cli(
        "export",
        *write(f"""
        RECIPE = model_recipe(
            "mine", task="segmentation", weights={str(path)!r}, channels_first=True,
            feed=Windows(10, hop=1), scores="log-probabilities",
        )
    """),
    )
    ours, theirs = (voxport.vad(recording, model=model) for model in ("mine", path))
    np.testing.assert_allclose(ours, theirs, atol=0.06)
    cli("export", *write(EMBEDDING), "--name", "voices")
    turns = voxport.diarize(recording, model="mine", embedding="voices", num_speakers=2)
    assert len({turn.speaker for turn in turns}) == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("fbank()", "fbank(feat_dim=40)", "was given x [1,2998,40]"),
        ("fbank()", "fbank(mels=40)", "fbank has no mels. It takes feat_dim"),
        (
            ".mean(dim=2)",
            ".transpose(1, 2)",
            "must be [1,size] for speaker embedding, and the model gives [1,2994,32]",
        ),
        ('"embedding"', '"frame classification"', "must be [1,frames,classes]"),
        ("Whole()", "Whole", "feed takes Frames(...)"),
    ],
)
def test_a_mistake_is_named(refusal, write, tmp_path, old, new, cause):
    assert cause in refusal("export", *write(EMBEDDING.replace(old, new)))
    assert not (tmp_path / "build").exists()
