"""pyannote.audio's own WeSpeakerResNet34."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pyannote.audio.models.embedding import WeSpeakerResNet34

from voxport.arrays import Array
from voxport.exporters import torch_models
from voxport.exporters.pyannote.reference import PLAIN_DATA
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.wespeaker import graph, onnx_weights
from voxport.exporters.wespeaker.contract import WeSpeaker
from voxport.metadata import onnx_file

_CLASSIFIER = ("loss_func.*", "resnet.projection.*")  # only training uses it


def load(path: Path) -> ReferenceModel:
    model = WeSpeakerResNet34().eval()
    network, whole = torch_models.runner(model.resnet), torch_models.runner(model)

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        # Its first output is a placeholder for a layer that this model does not have.
        return network(inputs)[1:]

    if onnx_weights.is_onnx(path):
        file = onnx_file.load(path)
        contract = onnx_weights.contract_of(file, path)
        state = onnx_weights.recover(file, path, model.resnet)
        torch_models.load_state(model.resnet, state, path, "ResNet34")
        onnx_weights.require_same_outputs(file, path, run)
    else:
        contract, state = WeSpeaker(), torch_models.read_state(path, PLAIN_DATA)
        torch_models.load_state(model, state, path, "ResNet34", _CLASSIFIER)
    export = partial(contract.rebuild, graph.prepare(torch_models.state_of(model.resnet)))
    return ReferenceModel(
        contract,
        run,
        export,
        windows=lambda x: whole([x[:, None]])[0],
        parameters=torch_models.parameters_of(model.resnet),
    )
