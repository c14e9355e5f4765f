"""NeMo's own TitaNet modules, with the tensors that sherpa-onnx expects of them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from nemo.collections.asr import modules

from voxport.arrays import Array
from voxport.exporters import torch_models
from voxport.exporters.nemo import archive, front_end, normalisation
from voxport.exporters.nemo.titanet import TitaNet
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.tracing import trace


class _Network(torch.nn.Module):
    def __init__(self, encoder: Any, decoder: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, features: torch.Tensor, length: torch.Tensor) -> Any:
        encoded, length = self.encoder(audio_signal=features, length=length)
        return self.decoder(encoder_output=encoded, length=length)


def load(path: Path) -> ReferenceModel:
    found = archive.read(path)
    found.require_only("preprocessor", "encoder", "decoder")
    preprocessor = found.module("preprocessor", modules.AudioToMelSpectrogramPreprocessor)
    # The loss decides this at training time, and the archive's decoder does not always say so.
    angular = "decoder.final.bias" not in found.state
    decoder = found.module("decoder", modules.SpeakerDecoder, angular=angular)
    network = _Network(found.module("encoder", modules.ConvASREncoder), decoder).eval()
    sizes = {"output_dim": decoder.final.in_features, "num_classes": decoder.final.out_features}
    contract = TitaNet.from_metadata(front_end.settings_of(found, preprocessor) | sizes)
    example: list[Array] = [
        np.ones((2, contract.front_end.feat_dim, 300), "f4"),
        np.array([300, 200]),
    ]

    def embed(samples: torch.Tensor) -> Any:
        length = torch.full((len(samples),), samples.shape[1])
        with normalisation.FLOAT64_NORMALISATION.apply():
            return network(*preprocessor(input_signal=samples, length=length))[1]

    return ReferenceModel(
        contract,
        torch_models.runner(network),
        lambda form: trace(network, contract.signature(form), example),
        windows=torch_models.from_waveform(embed),
        parameters=torch_models.parameters_of(network),
    )
