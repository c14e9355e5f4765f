import shutil

import numpy as np
import onnx
import pytest
import soundfile
from hypothesis import given, strategies

from tests.support import MODELS, PYANNOTE, V4, manifest_of, scale_weight, shared, snapshot
from voxport.build.opening import open_model
from voxport.converters.int8.rounding import compensated
from voxport.graph import stored_weights
from voxport.io.finding import find
from voxport.verify import corpus
from voxport.verify.gate import Gate


@pytest.mark.parametrize(("model", "size"), [(V4, 250_000), (PYANNOTE, 2_000_000)])
def test_sizes(built, model, size):
    assert (built(model) / "model.int8.onnx").stat().st_size <= size


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_flips_on_conversations_that_quantize_never_heard(built, model):
    """Against the fp32 file, which flips none there and is far quicker than the reference."""
    exact, small = (open_model(built(model) / f"model.sequence{x}.onnx") for x in ("", ".int8"))
    [talks] = corpus.recorded(find(shared("conversations")), exact.contract)
    assert Gate(lambda clip: clip.run(exact)).measure(small, talks).flips <= 0.0025


def test_a_sensitive_layer_keeps_more_bits(built):
    record = manifest_of(built(V4))["files"]["model.int8.onnx"]
    assert record["layers"]["stft.cosines"] == "int16 weights"  # 8 bits there cost too many flips


def test_a_smaller_budget_keeps_more_precision(cli, copy_of, recording, tmp_path):
    folder = copy_of(V4)
    before = manifest_of(folder)["files"]["model.int8.onnx"]
    soundfile.write(tmp_path / "mine.flac", soundfile.read(recording)[0][::-1], 16_000)
    cli("quantize", folder / "model.onnx", "--max-flips", "0.1%", "--audio", tmp_path / "mine.flac")
    after = manifest_of(folder)["files"]["model.int8.onnx"]
    assert after["size"] > before["size"]
    assert [parity["corpus"] for parity in after["parity"]] == [
        "built-in",
        "audio",
        "held-out",
        "non-speech",
    ]
    assert max(parity["flips"] for parity in after["parity"]) <= 0.001


def test_nothing_is_written_when_no_choice_holds(refusal, copy_of):
    folder = copy_of(V4)
    scale_weight(folder / "model.onnx", "head.weight", -1)
    before = snapshot(folder)
    assert "at its safest it flips" in refusal("quantize", folder / "model.onnx", code=1)
    assert snapshot(folder) == before


def test_a_file_alone_is_quantized_beside_itself(cli, built, tmp_path):
    cli("quantize", shutil.copy(built(V4) / "model.onnx", tmp_path / "my vad.onnx"))
    assert {path.name for path in tmp_path.iterdir()} == {"my vad.onnx", "my vad.int8.onnx"}


def test_bad_usage(refusal, built, tmp_path):
    assert "already int8" in refusal("quantize", built(V4) / "model.int8.onnx")
    assert "percentage from 0" in refusal("quantize", built(V4), "--max-flips", 2)
    assert "voxport export all" in refusal("quantize", "--out-dir", tmp_path)


@pytest.mark.parametrize("model", [V4, PYANNOTE])
def test_integer_products_cannot_saturate_without_vnni(built, model):
    graph = onnx.load(built(model) / "model.int8.onnx")
    stored = stored_weights(graph)
    lstms = [node for node in graph.graph.node if node.op_type == "DynamicQuantizeLSTM"]
    joined = {
        node.output[0]: node.input[0] for node in graph.graph.node if node.op_type == "Concat"
    }
    assert lstms
    for name in (name for node in lstms for name in node.input[1:3]):
        weight = stored[joined.get(name, name)].astype(int)
        assert 255 * np.abs(weight[:, 0::2] + weight[:, 1::2]).max() < 2**15


@given(strategies.integers(0, 2**32), strategies.integers(1, 9))
def test_rounding_bounds_every_pair(seed, inputs):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, inputs))
    rounded = compensated(random.uniform(-127, 127, (2, inputs, 5)), x.T @ x, bound_pairs=True)
    assert np.abs(np.add.reduceat(rounded.astype(int), range(0, inputs, 2), axis=1)).max() <= 128


def test_compensated_rounding_beats_nearest_on_correlated_inputs():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 8)) @ random.normal(size=(8, 32))
    exact = random.normal(0, 20, (1, 32, 16))
    np.testing.assert_array_equal(compensated(exact, None), np.rint(exact))
    nearest, ours = (np.std(x @ (q - exact)) for q in (np.rint(exact), compensated(exact, x.T @ x)))
    assert ours < nearest / 2
