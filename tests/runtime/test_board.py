"""Through a mock of librknnrt. No board takes part."""

import gc
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import (
    PYANNOTE,
    V4,
    V6,
    imports_of,
    in_new_process,
    scale_weight,
    small_network,
)
from voxport.converters.rknn.runner import RknnRunner
from voxport.graph import Graph
from voxport.signature import Signature, Tensor

FILE = "model.rk3588.rknn"


@pytest.fixture
def unopened_file(converted, tmp_path):
    """A copy, for which this process has no cached runner."""
    return shutil.copy(converted(V4) / FILE, tmp_path)


@pytest.mark.parametrize("model", [V4, PYANNOTE])
def test_vad_runs_on_the_npu_and_prints_only_segments(cli, board, converted, recording, model):
    folder = converted(model)
    board(folder / "model.onnx")
    done = in_new_process("vad", recording, "--model", folder / FILE)
    assert done.stdout == cli("vad", recording, "--model", folder / "model.onnx").out != ""


@pytest.mark.parametrize(
    ("core", "mask_calls"),
    [("auto", []), ("2", ["rknn_set_core_mask 4"]), ("all", ["rknn_set_core_mask 65535"])],
)
def test_runner_calls_the_runtime_in_order(
    board, converted, tmp_path, monkeypatch, core, mask_calls
):
    board(converted(V4) / "model.onnx")
    monkeypatch.setenv("MOCK_NPU_TRACE", str(trace := tmp_path / "trace"))
    gc.collect()  # the runners of earlier tests
    trace.unlink(missing_ok=True)
    runner = RknnRunner(converted(V4) / FILE, core)
    for _ in range(2):
        runner.run([np.zeros(tensor.shape) for tensor in runner.signature.inputs])
    del runner
    queries = [f"rknn_query {command}" for command in (0, 1, 1, 1, 2, 2, 2)]
    inference = ["rknn_inputs_set 3", "rknn_run 0", "rknn_outputs_get 3", "rknn_outputs_release 3"]
    expected = ["rknn_init 0", *mask_calls, *queries, *inference * 2, "rknn_destroy 0"]
    assert trace.read_text().splitlines() == expected


def test_npu_core_is_passed_on_or_rejected(refusal, board, converted, recording, monkeypatch):
    board(converted(V4) / "model.onnx")
    monkeypatch.setenv("MOCK_NPU_FAILURE", "rknn_set_core_mask -1")
    command = ["vad", recording, "--model", converted(V4) / FILE, "--npu-core"]
    assert "rknn_set_core_mask returned -1" in refusal(*command, "2", code=1)
    assert "takes auto, 0, 1, 2, all" in refusal(*command, "3")


@pytest.mark.parametrize(
    ("chip", "failure", "expected"),
    [
        ("rk3566", "", "The file is for rk3588, and this is another chip"),
        ("rk3588", "rknn_init -6", "replace the board's librknnrt.so with version 2.5.0"),
        ("rk3588", "rknn_init -10", "Update the board's NPU driver"),
        ("rk3588", "rknn_init -1", "access to the NPU device"),
        ("rk3588", "rknn_run -2", "the NPU failed to run model.rk3588.rknn: rknn_run returned -2"),
    ],
)
def test_runtime_errors_name_their_cause(
    refusal, board, converted, unopened_file, recording, monkeypatch, chip, failure, expected
):
    board(converted(V4) / "model.onnx", chip)
    monkeypatch.setenv("MOCK_NPU_FAILURE", failure)
    assert expected in refusal("vad", recording, "--model", unopened_file, code=1)


def test_missing_runtime_library_is_named(cli, refusal, board, converted, unopened_file, recording):
    error = refusal("vad", recording, "--model", unopened_file)
    assert "rk3588 board, with Rockchip's librknnrt.so installed" in error
    assert "librknnrt.so is not installed" in cli("doctor").out
    board(converted(V4) / "model.onnx")
    assert "librknnrt.so is installed" in cli("doctor").out


def test_runner_passes_int64_tensors_unconverted(cli, board, tmp_path):
    g = Graph()
    outputs = [g.op("Relu", "x"), g.op("Add", "count", np.ones((1, 1), np.int64))]
    signature = Signature(
        (Tensor("x", (1, 8)), Tensor("count", (1, 1), "int64")),
        (Tensor("y", (1, 8)), Tensor("new_count", (1, 1), "int64")),
    )
    onnx.save(g.finish(signature, outputs), graph := tmp_path / "net.onnx")
    cli("convert", "rknn", "--in-model", graph, "--target-platform", "rk3588", "--unchecked")
    board(graph)
    runner = RknnRunner(tmp_path / "net.rk3588.rknn")
    _, new_count = runner.run([np.zeros((1, 8), np.float32), np.array([[2**40]])])
    assert new_count.tolist() == [[2**40 + 1]]


def test_runner_transposes_a_4d_input_to_nhwc(cli, board, tmp_path):
    board(graph := small_network(tmp_path / "net.onnx", shape=(1, 8, 16, 12)))
    image = np.random.default_rng(0).normal(size=(1, 8, 16, 12)).astype(np.float32)
    np.savez(tmp_path / "x.npz", image=image)
    options = ["--target-platform", "rk3588", "--inputs", tmp_path / "x.npz"]
    cli("convert", "rknn", "--in-model", graph, *options)
    [wanted] = onnxruntime.InferenceSession(graph).run(None, {"image": image})
    [found] = RknnRunner(tmp_path / "net.rk3588.rknn").run([image])
    np.testing.assert_allclose(found, wanted, atol=0.01)


def test_rk2118_takes_only_files_without_cpu_operators(cli, refusal, copy_of, recording):
    command = ["convert", "rknn", "--target-platform", "rk2118", "--out-dir"]
    assert "for rk2118: Concat, Log" in refusal(*command, folder := copy_of(V4), code=1)
    assert not list(folder.glob("*.rknn"))
    cli(*command, folder := copy_of(V6))
    assert "runs in      librknnrt\n" in cli("show", file := folder / "model.rk2118.rknn").out
    assert "rk2118's runtime has only the zero-copy API" in refusal(
        "vad", recording, "--model", file
    )
    assert "rk2118's runtime has only the zero-copy API" in refusal("board-kit", file)


def test_a_kit_with_the_users_recordings_stays_out_of_the_models_folder(
    refusal, converted, recording
):
    assert "--out-dir" in refusal("board-kit", converted(V4) / FILE, "--audio", recording)
    inside = ["--audio", recording, "--out-dir", converted(V4) / "my.kit"]
    assert "a folder to publish" in refusal("board-kit", converted(V4) / FILE, *inside)
    assert not list(converted(V4).glob("*.kit"))


@pytest.mark.parametrize("model", [V4, PYANNOTE])
def test_a_kit_applies_the_gate_without_torch(
    cli, refusal, board, converted, copy_of, tmp_path, model
):
    kit, graph = tmp_path / "kit", copy_of(model) / "model.onnx"
    cli("board-kit", converted(model) / FILE, "--out-dir", kit)
    assert "--python 3.14 .venv\n" in (kit / "README.md").read_text()
    assert "librknnrt.so" in refusal("verify", kit)

    board(graph)
    assert not imports_of("verify", kit) & {"torch", "pyannote", "onnxsim"}
    npu, cpu = json.loads(cli("verify", kit, "--json").out)["files"]
    assert [npu["file"], cpu["file"]] == [str(kit / FILE), str(kit / "model.int8.onnx")]
    assert min(npu["latency_ms"], cpu["latency_ms"]) > 0
    assert npu["parity"][0]["frames"] > 4000
    ratio = cpu["real_time_factor"] / npu["real_time_factor"]
    assert npu["notes"] == [
        f"the {'NPU' if ratio > 1 else 'CPU'} is faster: this file runs at {ratio:.2f} times the "
        "speed of model.int8.onnx on the CPU"
    ]

    scale_weight(graph, "lstm.1.recurrent", 0)
    assert "flips" in refusal("verify", kit, code=1)
    (kit / "speech.npz").write_bytes((kit / "speech.npz").read_bytes()[:-100])
    assert "not a whole kit" in refusal("verify", kit)


def test_a_kit_is_for_one_chip_and_says_when_it_lacks_the_int8_file(
    cli, refusal, converted, tmp_path
):
    content = (converted(V4) / FILE).read_bytes()
    (ours := tmp_path / FILE).write_bytes(content)
    (other := tmp_path / "model.rk3566.rknn").write_bytes(content.replace(b"rk3588", b"rk3566"))
    error = refusal("board-kit", ours, other, "--out-dir", tmp_path / "kit")
    assert "different chips (rk3566, rk3588)" in error
    assert "has no int8 ONNX file beside it" in cli("board-kit", ours).err
    assert (tmp_path / "model.rk3588.kit" / FILE).read_bytes() == content


@pytest.mark.slow
def test_the_manual(run_page, built, board, tmp_path):
    board(built(V4) / "model.onnx")
    small_network(tmp_path / "net.onnx", shape=("batch", 8, 16, 16))
    np.savez(tmp_path / "real.npz", image=np.random.default_rng(0).normal(size=(2, 8, 16, 16)))
    run_page("rknn.md", built(V4))
    assert (tmp_path / "net.rknn").exists()
