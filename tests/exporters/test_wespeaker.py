"""On pyannote's own class: with random weights, and with the real ones in sherpa-onnx's file."""

import numpy as np
import onnx
import pytest
import sherpa_onnx
import torch
from onnx import helper, numpy_helper
from pyannote.audio.models.embedding import WeSpeakerResNet34

import voxport
from tests.support import PYANNOTE, WESPEAKER, manifest_of, scale_weight, shared, with_metadata
from tests.wrong_files import assert_tells_other_weights
from voxport.build.opening import open_model
from voxport.exporters import RECIPES
from voxport.runtime.runner import OnnxRunner


@pytest.fixture(scope="module")
def original(speech):
    torch.manual_seed(0)
    model = WeSpeakerResNet34()
    with torch.no_grad():
        for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
            norm.momentum = 1
            norm.weight.uniform_(0.3, 1)
            norm.bias.normal_(0, 0.3)
        subsegments = torch.tensor(speech[160_000:]).reshape(-1, 1, 40_000)
        model(subsegments)
        # Without their common part, two embeddings are as unlike as a trained model's.
        model.resnet.seg_1.bias -= model.eval()(subsegments).mean(0)
    return model


@pytest.fixture(scope="module")
def folder(cli, original, tmp_path_factory):
    home = tmp_path_factory.mktemp("wespeaker")
    torch.save({"state_dict": original.state_dict()}, home / "pytorch_model.bin")
    cli("export", WESPEAKER, "--checkpoint", home, "--name", "mine", "--out-dir", home)
    return home / "mine"


@pytest.mark.parametrize("length", [3000, 16_001, 80_000])
def test_samples_give_what_pyannote_gives_with_its_own_front_end(folder, original, speech, length):
    samples = speech[None, None, 170_000:][..., :length]
    with torch.no_grad():
        theirs = original(torch.tensor(samples)).numpy()
    np.testing.assert_allclose(
        open_model(folder / "model.onnx").outputs(samples), theirs, atol=1e-3
    )


def test_it_loads_in_sherpa_onnx_and_in_diarize(cli, built, folder, recording):
    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(folder / "model.onnx"))
    assert sherpa_onnx.SpeakerEmbeddingExtractor(config).dim == 256
    out = cli("diarize", recording, "--model", built(PYANNOTE), "--embedding", folder).out
    assert out.startswith("SPEAKER sample 1 6.")


@pytest.mark.slow
def test_int8_and_an_rk3588(folder, tmp_path):
    [small] = voxport.quantize(folder)
    assert small.file.stat().st_size < 14e6  # a layer that stays in float has 16 bits
    target = {"in_model": folder / "model.onnx", "out_model": tmp_path / "a.rknn"}
    [verdict] = voxport.convert(target_platform="rk3588", **target)
    assert "Conv" not in verdict.compilation.cpu_operators


def test_a_wrong_weight_fails_the_cosine_gate(refusal, folder):
    (changed := folder / "changed.onnx").write_bytes((folder / "model.onnx").read_bytes())
    scale_weight(changed, "layer3.2.conv1.weight", 1.2)
    assert "(limit 0.9999)" in refusal("verify", changed, code=1)


@pytest.mark.slow
def test_other_weights_are_told_from_a_fault(cli, folder, tmp_path):
    assert_tells_other_weights(cli, folder / "model.onnx", folder.parent, tmp_path)


def test_the_references_windows_are_pyannotes(folder, original, speech):
    windows = speech[160_000:][:48_000].reshape(2, -1)
    reference = RECIPES[WESPEAKER].load_reference(folder.parent / "pytorch_model.bin")
    with torch.no_grad():
        theirs = original(torch.tensor(windows[:, None]))
    np.testing.assert_allclose(reference.windows(windows), theirs, atol=1e-5)


@pytest.fixture(scope="module")
def sherpas_file():
    return shared(f"test-models/{WESPEAKER}/wespeaker-resnet34-256.onnx")


@pytest.fixture(scope="module")
def real(cli, sherpas_file, tmp_path_factory):
    home = tmp_path_factory.mktemp("real")
    cli("export", WESPEAKER, "--checkpoint", sherpas_file, "--name", "real", "--out-dir", home)
    return home / "real"


def without_variance_guard(path):
    """WeSpeaker adds 1e-7 to each variance and pyannote does not. Nothing else may differ."""
    model, guard = onnx.load(path), numpy_helper.from_array(np.float32(1e-7)).raw_data
    constants = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    [tensor] = [tensor for tensor in constants if tensor.raw_data == guard]
    tensor.raw_data = bytes(4)
    return model.SerializeToString()


@pytest.mark.parametrize("length", [3000, 24_001, 80_000])
def test_real_weights_give_what_their_onnx_file_gives(real, sherpas_file, speech, length):
    windows = np.stack([speech[start:][:length] for start in (176_000, 352_000)])
    features = WeSpeakerResNet34().compute_fbank(torch.tensor(windows[:, None])).numpy()
    [theirs] = OnnxRunner(sherpas_file).run([features])
    [exact] = OnnxRunner(without_variance_guard(sherpas_file)).run([features])
    reference = RECIPES[WESPEAKER].load_reference(sherpas_file)
    exported = open_model(real / "model.onnx").outputs(windows[:, None])
    for ours in (exported, reference.windows(windows)):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
        assert torch.cosine_similarity(torch.tensor(ours), torch.tensor(theirs)).min() > 0.9999
        np.testing.assert_allclose(ours, exact, atol=1e-4)
    assert torch.cosine_similarity(*torch.tensor(exported), dim=0) < 0.9
    assert manifest_of(real)["source"]["credit"]["licence"] == "CC-BY-4.0"


@pytest.mark.slow
def test_real_weights_in_int8_and_on_an_rk3588(real, tmp_path):
    test_int8_and_an_rk3588(real, tmp_path)


def test_our_own_file_serves_as_a_checkpoint_without_its_suffix(folder, original, speech, tmp_path):
    (blob := tmp_path / "blob").write_bytes((folder / "model.onnx").read_bytes())
    windows = speech[None, 170_000:194_000]
    with torch.no_grad():
        theirs = original(torch.tensor(windows[:, None]))
    ours = RECIPES[WESPEAKER].load_reference(blob).windows(windows)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def add_a_projection(graph):
    graph.initializer.append(numpy_helper.from_array(np.eye(256, dtype="f4"), "projection"))
    graph.node[-1].output[0] = "before"
    graph.node.append(helper.make_node("MatMul", ["before", "projection"], [graph.output[0].name]))


def change_an_activation(graph):
    next(node for node in graph.node if node.op_type == "Relu").op_type = "Abs"


def drop_a_bias(graph):
    next(node for node in graph.node if node.op_type == "Conv").input.pop()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (add_a_projection, "holds projection, for which voxport's ResNet34 has no place"),
        (change_an_activation, "computes other embeddings"),
        (drop_a_bias, "has no conv1 of [32, 1, 3, 3]"),
    ],
)
def test_an_onnx_file_of_another_network_is_refused(refusal, folder, tmp_path, change, cause):
    change((model := onnx.load(folder / "model.onnx")).graph)
    onnx.save(model, path := tmp_path / "a.onnx")
    assert cause in refusal("export", WESPEAKER, "--checkpoint", path, "--out-dir", tmp_path)


def test_an_onnx_file_with_another_front_end_is_refused(refusal, folder, tmp_path):
    path = with_metadata(folder / "model.onnx", tmp_path / "a.onnx", sample_rate="8000")
    error = refusal("export", WESPEAKER, "--checkpoint", path, "--out-dir", tmp_path)
    assert "sample_rate=8000" in error
