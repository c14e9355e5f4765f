"""The configurations in NeMo's repository. These tests are skipped where they cannot be had."""

import numpy as np
import pytest
import torch
from nemo.collections.asr import models

from benchmarks import nemo_configs, nemo_models
from voxport.exporters import RECIPES
from voxport.metadata.contract import Model


def published(name):
    return nemo_configs.published(name) or pytest.skip(f"cannot download NeMo's {name} settings")


def shallow(config):
    """Only to save time: the layers are all alike."""
    config.encoder.n_layers = config.transformer_encoder.num_layers = 1
    return config


def assert_same_model(kind, config, stand_in, speech):
    theirs, ours = kind(cfg=config).eval(), kind(cfg=stand_in).eval()
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.tensor(speech[None, :260_000]), torch.tensor([260_000])
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), theirs(*inputs), rtol=0, atol=0)
    return theirs


def reference_of(name, model, tmp_path):
    model.save_to(str(tmp_path / "a.nemo"))
    return RECIPES[name].load_reference(tmp_path / "a.nemo")


@pytest.mark.parametrize("name", ["sortformer", "sortformer-streaming"])
def test_sortformer_loads_and_equals_its_stand_in(name, speech, tmp_path, warnings):
    config, stand_in = published(name), nemo_models.sortformer_stand_in(name != "sortformer")
    assert stand_in.encoder.n_layers == config.encoder.n_layers
    assert stand_in.transformer_encoder.num_layers == config.transformer_encoder.num_layers
    kind = models.SortformerEncLabelModel
    model = assert_same_model(kind, shallow(config), shallow(stand_in), speech)
    assert reference_of(name, model, tmp_path).contract == RECIPES[name].contract()
    assert warnings() == []


@pytest.mark.parametrize("size", ["small", "large"])
def test_titanet_loads_and_equals_its_stand_in(size, speech, tmp_path):
    configs = published(f"titanet-{size}"), nemo_models.titanet_stand_in(size)
    model = assert_same_model(models.EncDecSpeakerLabelModel, *configs, speech)
    assert reference_of("titanet", model, tmp_path).contract == RECIPES["titanet"].contract()


def test_the_frame_marblenet_loads(speech, tmp_path):
    model = models.EncDecFrameClassificationModel(cfg=published("marblenet-20ms")).eval()
    reference = reference_of("marblenet", model, tmp_path)
    assert reference.contract.frame_size == 320
    ours = Model(reference, reference.contract).outputs(speech)
    np.testing.assert_allclose(ours, reference.whole(speech), atol=2e-4)
