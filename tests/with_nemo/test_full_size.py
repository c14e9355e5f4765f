"""The published sizes, with random weights: for shapes and parity only."""

import shutil

import pytest
import torch

import voxport
from benchmarks import nemo_models


@pytest.mark.parametrize("name", ["sortformer", "sortformer-streaming"])
def test_it_exports_and_passes_the_gate(tmp_path, name):
    model = nemo_models.sortformer(streaming=name != "sortformer")
    assert 115e6 < sum(tensor.numel() for tensor in model.parameters()) < 125e6
    with torch.no_grad():
        model.sortformer_modules.single_hidden_to_spks.weight *= 10  # so that a mistake shows
    model.save_to(str(tmp_path / "a.nemo"))
    del model
    [verdict] = voxport.export(name, checkpoint=tmp_path / "a.nemo", out_dir=tmp_path)
    assert verdict.parity[0].frames >= 1875
    assert verdict.parity[-1].max_error < 1e-3
    shutil.rmtree(tmp_path)
