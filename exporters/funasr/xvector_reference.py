"""FunASR's own ESPnetSVModel, up to the layer whose output is a SOND profile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from funasr.models.normalize.utterance_mvn import UtteranceMVN

from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.funasr import XVECTOR
from voxport.exporters.funasr.front_end import funasr_features
from voxport.exporters.funasr.legacy_imports import MODULES, part, plain_front_end
from voxport.exporters.funasr.sond import XVector
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.tracing import trace
from voxport.io.configuration import read_yaml, section

_RESNET = MODULES["resnet34_encoder"]
_ENCODERS = {"resnet34": _RESNET.ResNet34, "resnet34_sp_l2reg": _RESNET.ResNet34_SP_L2Reg}
_LAYER = "resnet1_dense"


class _Network(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps, _ = self.model.encode(x, torch.ones_like(x[:, 0, 0], dtype=torch.long) * x.shape[1])
        embedding: torch.Tensor = self.model.decoder(self.model.pooling_layer(steps))[1][_LAYER]
        return embedding


def build(config: Mapping[str, Any], origin: Path, speakers: int) -> Any:
    width = plain_front_end(config, origin).width
    encoder = part(config, "encoder", _ENCODERS, origin, input_size=width)
    if encoder is None or config.get("preencoder") or config.get("postencoder"):
        raise InputError(f"{origin} is not the configuration of a ResNet34 x-vector model.")
    over = {"pooling_dim": (2, 3)} | section(config, "pooling_type_conf", origin)
    pooling = torch_models.build(MODULES["statistic_pooling"].StatisticPooling, over, origin)
    sizes = {"vocab_size": speakers, "encoder_output_size": 2 * encoder.output_size()}
    dense = {"dense": MODULES["sv_decoder"].DenseDecoder}
    decoder = part({"decoder": "dense", **config}, "decoder", dense, origin, **sizes)
    model = MODULES["e2e_sv"].ESPnetSVModel
    return model(speakers, [], None, None, None, None, encoder, None, pooling, decoder).eval()


def load(path: Path) -> ReferenceModel:
    _, config_file = XVECTOR.checkpoint_files(path)
    config, state = read_yaml(config_file), torch_models.read_state(path)
    model = build(config, config_file, len(state.get("decoder.output_dense.weight", [0])))
    torch_models.load_state(model, state, path, "x-vector")
    kind, details = config.get("normalize"), section(config, "normalize_conf", config_file)
    if kind and (kind != "utterance_mvn" or details.get("norm_vars")):
        raise InputError(f"{config_file} normalises by {kind}; voxport takes only the mean.")
    own = {
        "output_dim": getattr(model.decoder, _LAYER).out_features,
        "feature_normalize_type": "global-mean"
        if kind and details.get("norm_means", True)
        else "none",
    }
    contract = XVector.from_metadata(
        msgspec.to_builtins(plain_front_end(config, config_file)) | own
    )
    network, example = _Network(model).eval(), np.ones((2, 200, contract.front_end.feat_dim), "f4")
    features = funasr_features(config, config_file)

    def windows(samples: torch.Tensor) -> Any:
        x = features(samples)
        return network(UtteranceMVN(**details)(x)[0] if kind else x)

    return ReferenceModel(
        contract,
        torch_models.runner(network),
        lambda form: trace(network, contract.signature(form), [example]),
        windows=torch_models.from_waveform(windows),
        parameters=torch_models.parameters_of(network),
    )
