"""Recipes whose files a narrower gate would pass or fail wrongly."""

import shutil
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import voxport
from tests import wrong_files as w
from tests.support import shared
from voxport.graph import Graph
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Signature, Tensor

CASES = "recipe-cases"
MODEL = Path("build/mine/model.onnx")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_onnx_recipe(task_options, weights="weights/net.onnx"):
    Path("mine.py").write_text(
        textwrap.dedent(f"""
            from voxport.exporters import *
            RECIPE = model_recipe("mine", weights={weights!r}, {task_options})
        """)
    )
    return "--recipe", "mine.py"


def save_keyword_model(seed=0, **save_options):
    """Its score stays far below the threshold on all speech."""
    g, random = Graph(), np.random.default_rng(seed)
    hidden = g.op("Tanh", g.op("MatMul", "x", random.normal(0, 0.01, (40, 128))))
    hidden = g.op("Tanh", g.op("MatMul", hidden, random.normal(0, 0.1, (128, 128))))
    logit = g.op("MatMul", g.op("ReduceMean", hidden, axes=[1]), random.normal(0, 0.1, (128, 1)))
    score = g.op("Reshape", g.op("Sigmoid", g.op("Add", logit, np.full(1, -9.0))), [1, 1])
    signature = Signature((Tensor("x", (1, "T", 40)),), (Tensor("score", (1, 1)),))
    Path("weights").mkdir(exist_ok=True)
    onnx.save(g.finish(signature, [score]), "weights/net.onnx", **save_options)
    return write_onnx_recipe(
        'task="clip classification", front_end=fbank(feat_dim=40), feed=Windows(1, hop=0.5)'
    )


def test_verify_fails_a_keyword_model_that_never_fires(cli, tmp_path):
    recipe = save_keyword_model()
    cli("export", *recipe)
    assert "no positive decision on this audio" in cli("quantize", *recipe).out
    int8_file = MODEL.with_suffix(".int8.onnx")
    assert w.verdict_of(int8_file, None, tmp_path, recipe="mine.py").passed
    w.assert_fails(int8_file, w.affine(0), "logits of label 0", tmp_path, recipe="mine.py")


def test_quantize_fails_after_the_recipe_changes_its_sample_rate(cli, refusal):
    cli("export", *(recipe := save_keyword_model()))
    Path("mine.py").write_text(
        Path("mine.py").read_text().replace("task=", "sample_rate=8000, task=")
    )
    assert "has sample_rate=16000 in its metadata" in refusal("quantize", *recipe, code=1)


def test_export_checks_the_longest_input(cli):
    recipe = shared(f"{CASES}/length_branch_30s.py")
    assert "tst00.wav as [1, 1, 960000]" in cli("export", "--recipe", recipe, code=1).errors[0]


def test_export_rejects_weights_that_were_not_loaded(refusal):
    error = refusal("export", "--recipe", shared(f"{CASES}/prefix_nonstrict.py"))
    assert "left 4 parameters unloaded, such as conv.weight" in error
    assert "module.conv.weight" in error


def test_show_gives_the_int64_tensors_of_an_rknn_file(cli):
    recipe = "--recipe", shared(f"{CASES}/int64_state.py")
    cli("export", *recipe)
    [verdict] = voxport.convert(target_platform="rk3588", recipe=recipe[1])
    dtypes = {t.name: t.dtype for t in voxport.show(verdict.file).file.signature.inputs}
    assert dtypes == {"offset": "int64", "x": "float16", "cache": "float16"}


def has_saturating_sums():
    g = Graph()
    product = g.op("MatMulInteger", "x", np.full((64, 64), 127, np.int8))
    signature = Signature((Tensor("x", (8, 64), "uint8"),), (Tensor("y", (8, 64), "int32"),))
    runner = OnnxRunner(g.finish(signature, [product]).SerializeToString())
    return runner.run([np.full((8, 64), 255, np.uint8)])[0].max() < 64 * 255 * 127


def test_explain_names_saturation_on_a_cpu_that_saturates(cli):
    recipe = shared(f"{CASES}/dense_mlp.py")
    [exported] = voxport.export(recipe=recipe)
    quantize_dynamic(exported.file, path := exported.file.with_name("dynamic.onnx"))
    [verdict] = voxport.verify.verify(path, recipe=recipe, explain=True)
    assert ("saturation" in verdict.findings[0].cause) == has_saturating_sums()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_commands_cover_linked_external_data(cli, link):
    options = {"save_as_external_data": True, "location": "net.data"}
    recipe = save_keyword_model(**options)
    Path("blobs").mkdir()
    for index, path in enumerate(sorted(Path("weights").iterdir())):  # as in the Hugging Face cache
        link(path, path.rename(f"blobs/{index}").absolute())
    cli("export", *recipe)
    onnx.save(onnx.load(MODEL), "split.onnx", save_as_external_data=True, location="split.data")
    [timing] = voxport.bench("split.onnx", seconds=1, rounds=1, threads=1, parity=False)
    assert timing.size > 80_000
    cli("board-kit", "split.onnx", *recipe)
    Path("split.data").unlink()
    cli("verify", "split.kit")


def test_export_tells_checkpoints_apart_by_their_external_data(cli):
    options = {"save_as_external_data": True, "location": "net.data", "size_threshold": 100}
    for seed, name in enumerate(("first", "second"), 1):
        save_keyword_model(seed, **options)
        shutil.move("weights", name)
    assert Path("first/net.onnx").read_bytes() == Path("second/net.onnx").read_bytes()
    recipe = save_keyword_model()
    for name in ("first", "second"):
        cli("export", *recipe, "--checkpoint", f"{name}/net.onnx")
    assert len([*Path("build").iterdir()]) == 2


def test_external_data_linked_to_an_unrelated_directory_is_rejected(refusal):
    save_keyword_model(save_as_external_data=True, location="net.data")
    Path("weights/net.data").symlink_to(Path("weights/net.data").rename("private").absolute())
    assert "outside its folder" in refusal("metadata", "set", "weights/net.onnx", "a=b")


def test_show_rejects_oversized_external_data(refusal):
    save_keyword_model(save_as_external_data=True, location="net.data")
    with Path("weights/net.data").open("r+b") as file:
        file.truncate(2_160_000_000)  # sparse
    assert "external data is over 2,000 MB" in refusal("show", "weights/net.onnx")


def test_written_files_hold_no_stack_trace(cli):
    recipe = save_keyword_model()
    model = onnx.load("weights/net.onnx")
    model.graph.node[0].doc_string = "/home/private/model.py"
    model.graph.node[0].metadata_props.add(key="stack_trace", value="/home/private/model.py")
    onnx.save(model, "weights/net.onnx")
    cli("export", *recipe)
    assert b"private" not in MODEL.read_bytes()
