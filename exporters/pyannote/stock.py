"""The stock weights without torch. The hub's ONNX file holds them, and is the reference."""

from functools import partial
from pathlib import Path

from voxport.arrays import Array
from voxport.exporters import lstm
from voxport.exporters.onnx_reference import upstream_onnx
from voxport.exporters.pyannote import layers
from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.exporters.recipe import ReferenceModel
from voxport.graph import stored_weights
from voxport.metadata import onnx_file


def load(path: Path) -> ReferenceModel:
    contract, weights = PyanNetContract(), layers.prepare(read_state(path))
    return upstream_onnx(path, contract, partial(contract.rebuild, weights))


def read_state(path: Path) -> dict[str, Array]:
    """PyanNet's tensors under pyannote's names, with the finished `sinc_filters`."""
    model = onnx_file.load(path)
    stored = stored_weights(model)
    state = {key: array for key, array in stored.items() if key.endswith((".weight", ".bias"))}
    recurrent = [node for node in model.graph.node if node.op_type == "LSTM"]
    for index, node in enumerate(recurrent):
        w, r, b = (stored[name] for name in node.input[1:4])
        state.update(lstm.to_torch(w, r, b, "lstm", [f"_l{index}", f"_l{index}_reverse"]))
    products = [stored[node.input[1]] for node in model.graph.node if node.op_type == "MatMul"]
    for name, matrix in zip(("linear.0", "linear.1", "classifier"), products, strict=True):
        state[f"{name}.weight"] = matrix.T
    return state | {"sinc_filters": next(x for x in stored.values() if x.shape == (80, 1, 251))}
