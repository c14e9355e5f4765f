"""ResNet34's state, recovered from an ONNX file such as WeSpeaker and sherpa-onnx publish."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.wespeaker.contract import WeSpeaker
from voxport.graph import stored_weights
from voxport.runtime.runner import OnnxRunner

_FIXED_KEYS = ("framework", "sample_rate", "normalize_samples", "feature_normalize_type")
# Of the embedding's length, and within the fp32 gate's cosine. WeSpeaker adds 1e-7 to each variance
# and pyannote does not, which alone makes 2e-3 on noise.
_MAX_DIFFERENCE = 1e-2


def is_onnx(path: Path) -> bool:
    """A file in the hub's cache has no suffix, but an ONNX file opens with its IR version's tag."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(1) == b"\x08"


def contract_of(file: onnx.ModelProto, path: Path) -> WeSpeaker:
    given, stock = {entry.key: entry.value for entry in file.metadata_props}, WeSpeaker().metadata()
    for key in _FIXED_KEYS:
        if given.get(key, stock[key]) != stock[key]:
            raise InputError(
                f"{path} has {key}={given[key]} in its metadata, and voxport's WeSpeaker takes "
                f"only {stock[key]}."
            )
    return WeSpeaker(language=given.get("language", stock["language"]))


def recover(
    file: onnx.ModelProto, path: Path, resnet: torch.nn.Module
) -> Mapping[str, torch.Tensor]:
    """The file's batch norms are folded, so each of `resnet`'s only adds its convolution's bias."""
    stored = {
        name: torch.tensor(array, dtype=torch.float32)
        for name, array in stored_weights(file).items()
        if array.dtype.kind == "f" and array.size > 1  # the rest are axes and scalars
    }
    layers = [
        node
        for node in file.graph.node
        if node.op_type in ("Conv", "Gemm") and len(stored.keys() & node.input[1:]) == 2
    ]
    state, unplaced = dict(resnet.state_dict()), dict(stored)

    def take(name: str) -> tuple[onnx.NodeProto, torch.Tensor]:
        """Fills a layer from the next node of its shape: exporters order shortcuts differently."""
        shape = state[f"{name}.weight"].shape
        node = next((node for node in layers if stored[node.input[1]].shape == shape), None)
        if node is None:
            raise InputError(
                f"{path} is not a float ResNet34 with folded batch norms: it has no {name} of "
                f"{list(shape)} with a bias. Pass the PyTorch checkpoint as `checkpoint`."
            )
        layers.remove(node)
        for key in node.input[1:]:
            unplaced.pop(key, None)
        state[f"{name}.weight"] = stored[node.input[1]]
        return node, stored[node.input[2]]

    modules = list(resnet.named_modules())
    convolutions = [name for name, module in modules if isinstance(module, torch.nn.Conv2d)]
    norms = [(name, module) for name, module in modules if isinstance(module, torch.nn.BatchNorm2d)]
    for convolution, (name, norm) in zip(convolutions, norms, strict=True):
        _, state[f"{name}.bias"] = take(convolution)
        state[f"{name}.running_var"] = torch.full((norm.num_features,), 1 - norm.eps)
    last, bias = take("seg_1")
    for node in file.graph.node:
        if node.op_type == "Sub" and node.input[0] in last.output:  # the training set's mean
            mean = stored.get(node.input[-1])
            if mean is not None and mean.numel() == bias.numel():
                bias = bias - unplaced.pop(node.input[-1], mean).ravel()
    torch_models.refuse_unexpected(unplaced, path, "ResNet34", ())
    return state | {"seg_1.bias": bias}


def require_same_outputs(
    file: onnx.ModelProto, path: Path, run: Callable[[Sequence[Array]], Sequence[Array]]
) -> None:
    """Only the tensors were read, and the same tensors can sit in another graph."""
    runner = OnnxRunner(file.SerializeToString())
    shape = (1, 200, WeSpeaker().front_end.feat_dim)
    features = [3 * np.random.default_rng(0).standard_normal(shape, np.float32)]
    theirs, ours = runner.run(features)[0], run(features)[0]
    limit = _MAX_DIFFERENCE * np.linalg.norm(ours)
    if theirs.shape != ours.shape or not np.linalg.norm(theirs - ours) <= limit:
        raise InputError(
            f"{path} has ResNet34's tensors but computes other embeddings from them. It is another "
            "architecture, or has a step that voxport's ResNet34 lacks."
        )
