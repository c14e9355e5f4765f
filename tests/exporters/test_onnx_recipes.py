"""Recipes of tiny ONNX files, whose tensors are less usual than the examples'."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import voxport
from voxport.frontends.fbank import FbankConfig

PEAK = "(float[1,1] y) { m = ReduceMax<axes=[1]>(x)  y = Sigmoid(m) }"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(graph, path):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]> g {graph}'), path)


def recipe(graph, options):
    save(graph, "mine.onnx")
    declared = f"model_recipe('mine', weights='mine.onnx', {options})"
    Path("mine.py").write_text(f"from voxport.exporters import *\nRECIPE = {declared}")
    return "--recipe", "mine.py"


@pytest.mark.parametrize("first", ["int64 n", "int64[1] n"])
def test_the_audio_need_not_be_the_first_input(first):
    options = "task='clip classification', feed=Whole(), extra_inputs={'n': 'length'}"
    frames = []
    for inputs in (f"{first}, float[1,T] x", f"float[1,T] x, {first}"):
        _, path = recipe(f"({inputs}) => {PEAK}", options)
        [verdict] = voxport.export(recipe=path, out_dir=f"build{len(frames)}")
        frames.append(verdict.parity[0].frames)
    assert frames[0] == frames[1] > 89  # which the other lengths alone give


@pytest.mark.parametrize("seconds", [0.75, 1.5, 30])
def test_an_embedding_on_windows_embeds_a_recording_of_any_length(cli, speech, seconds):
    graph = "(float[1,148,80] x) => (float[1,80] y) { y = ReduceMean<axes=[1], keepdims=0>(x) }"
    cli("export", *recipe(graph, "task='embedding', front_end=fbank(), feed=Windows(1.5)"))
    samples = np.resize(speech[176_000:], round(seconds * 16_000))
    wanted = FbankConfig().stream().whole(samples).mean(axis=0)
    np.testing.assert_allclose(voxport.embed(samples, model="mine"), wanted, atol=0.3)


def test_embed_keeps_to_the_longest_call_of_a_recipe(cli, speech):
    graph = """(float[1,T] x) => (float[1,2] y) {
        s = Shape(x)  f = Cast<to=1>(s)  axes = Constant<value=int64[1] {0}>()
        y = Unsqueeze(f, axes)
    }"""
    cli("export", *recipe(graph, "task='embedding', feed=Whole(2)"))
    assert 16_000 <= voxport.embed(speech, model="mine")[1] <= 32_000


def test_a_reference_that_gives_nan_passes_no_file(cli, refusal):
    cli("export", *recipe(f"(float[1,512] x) => {PEAK}", "task='voice activity', feed=Frames(512)"))
    save(
        f"(float[1,512] x) => {PEAK}".replace("y = Sigmoid(m)", "z = Sub(m, m) y = Div(z, z)"),
        "nan.onnx",
    )
    error = refusal("verify", "build/mine/model.onnx", "--against", "nan.onnx", code=1)
    assert "the reference is not finite" in error


@pytest.mark.parametrize(
    ("front_end", "cause"),
    [
        ("fbank(frame_length=25, frame_shift=30)", "longer than its frame"),
        ("mfcc(preemph=0.97)", "mfcc has no preemph"),
    ],
)
def test_an_option_that_a_front_end_cannot_follow_is_refused(refusal, front_end, cause):
    graph = "(float[1,T,80] x) => (float[1,T,80] y) { y = Softmax(x) }"
    options = f"task='frame classification', front_end={front_end}, feed=Whole()"
    assert cause in refusal("export", *recipe(graph, options))
