"""FunASR's own CAMPPlus."""

from functools import partial
from pathlib import Path

import torch
from funasr.models.campplus.model import CAMPPlus
from funasr.models.campplus.utils import extract_feature

from voxport.exporters import torch_models
from voxport.exporters.campplus import graph
from voxport.exporters.campplus.contract import CamPlus
from voxport.exporters.recipe import ReferenceModel


def load(path: Path) -> ReferenceModel:
    state = torch_models.read_state(path)
    last = state.get("xvector.dense.linear.weight")
    contract = CamPlus(output_dim=len(last)) if isinstance(last, torch.Tensor) else CamPlus()
    model = CAMPPlus(embedding_size=contract.output_dim).eval()
    torch_models.load_state(model, state, path, "CAM++")
    export = partial(contract.rebuild, graph.prepare(torch_models.state_of(model)))
    return ReferenceModel(
        contract,
        torch_models.runner(model),
        export,
        windows=torch_models.from_waveform(lambda x: model(extract_feature(x)[0])),
        parameters=torch_models.parameters_of(model),
    )
