import numpy as np
import pytest

import voxport
from benchmarks.peer_scripts import sherpa_vad
from tests.support import PYANNOTE, V4, V6, small_network
from voxport.build.opening import open_model


def test_set_writes_a_copy_and_replaces_nothing(cli, refusal, copy_of):
    source = copy_of(V4) / "model.onnx"
    before = source.read_bytes()
    copy = cli("metadata", "set", source, "note=a=b; 好", "license=").out.strip()
    metadata = voxport.show(copy).file.metadata
    assert (metadata["note"], "license" in metadata, metadata["version"]) == ("a=b; 好", False, "4")
    for target in (copy, source):
        assert "exists already" in refusal("metadata", "set", source, "a=b", "--out-model", target)
    assert source.read_bytes() == before


@pytest.mark.parametrize(("entry", "cause"), [("note", "KEY=VALUE"), ("num_classes=8", "powerset")])
def test_a_bad_entry_is_refused(refusal, copy_of, entry, cause):
    assert cause in refusal("metadata", "set", copy_of(PYANNOTE) / "model.onnx", entry)


def test_repair_renames_tensors_and_changes_no_output(inexact_silero, speech, tmp_path):
    repaired = voxport.metadata.repair(inexact_silero, out_model=tmp_path / "a.onnx")
    assert sherpa_vad(np.r_[speech, speech[:50_000]], str(repaired))
    np.testing.assert_array_equal(
        *(open_model(f).outputs(speech) for f in (repaired, inexact_silero))
    )


@pytest.mark.parametrize(
    ("model", "name"), [(V4, "upstream's ONNX"), (V6, "upstream's ONNX"), (PYANNOTE, "hub's fp32")]
)
def test_a_repaired_file_is_still_faithful(cli, published, tmp_path, model, name):
    cli("metadata", "repair", published(model, name), "--out-model", tmp_path / "a.onnx")
    cli("verify", tmp_path / "a.onnx", "--consumer", "sherpa-onnx")


def test_what_cannot_be_repaired(refusal, copy_of, tmp_path):
    assert "sequence form" in refusal("metadata", "repair", copy_of(V6) / "model.sequence.onnx")
    assert "none of the models" in refusal("metadata", "repair", small_network(tmp_path / "n.onnx"))
