"""pyannote's PyanNet speaker segmentation."""

from pathlib import Path

from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.exporters.recipe import Recipe, ReferenceModel, TorchFree
from voxport.exporters.sources import HubFile
from voxport.metadata.manifest import Credit

_CREDIT = Credit("pyannote (CNRS)", "MIT", "Copyright (c) CNRS")


def _load(path: Path) -> ReferenceModel:
    from voxport.exporters.pyannote import reference

    return reference.load(path)


def _load_stock(path: Path) -> ReferenceModel:
    from voxport.exporters.pyannote import stock

    return stock.load(path)


SEGMENTATION = Recipe(
    contract=PyanNetContract,
    source=HubFile(
        model="pyannote-segmentation-3.0",
        repository="onnx-community/pyannote-segmentation-3.0",
        revision="733a93b6473d019a773298e08cefa686894b1854",
        path="onnx/model.onnx",
        sha256="057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
        credit=_CREDIT,
        note="The PyTorch model was rebuilt from the hub's ONNX weights, which need no token.",
    ),
    load=_load,
    without_torch=TorchFree(_load_stock, "the hub's ONNX file"),
    hub_file="pytorch_model.bin",
    known_checkpoints={"da85c29829d4002daedd676e012936488234d9255e65e86dfab9bec6b1729298": _CREDIT},
)
