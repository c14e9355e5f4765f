"""The stock weights without torch. Upstream has no ONNX file, so its outputs are stored."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from voxport.arrays import Array
from voxport.errors import VoxportError
from voxport.exporters.campplus import graph
from voxport.exporters.campplus.contract import CamPlus
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.torch_archive import read_arrays

# tests/with_funasr/test_stored_outputs.py makes this file anew from FunASR's model.
OUTPUTS = Path(__file__).with_name("reference_outputs.npz")


def load(path: Path) -> ReferenceModel:
    contract = CamPlus()
    export = partial(contract.rebuild, graph.prepare(read_arrays(path)))
    with np.load(OUTPUTS) as stored:
        return ReferenceModel(contract, _run, export, stored_outputs=dict(stored), simplify=False)


def _run(inputs: Sequence[Array]) -> Sequence[Array]:
    raise VoxportError("only the stored outputs of CAM++ are known without the funasr extra.")
