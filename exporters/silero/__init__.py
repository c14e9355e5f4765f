"""Silero VAD."""

from pathlib import Path

from voxport.exporters.recipe import Recipe, ReferenceModel, TorchFree
from voxport.exporters.silero.contracts import SileroV4, SileroV6
from voxport.exporters.sources import GitHubFile, WheelFile
from voxport.metadata.manifest import Credit
from voxport.package_index import IndexFile

_CREDIT = Credit("Silero Team", "MIT", "Copyright (c) 2020-present Silero Team")


def _load_v4(path: Path) -> ReferenceModel:
    from voxport.exporters.silero import reference

    return reference.load_v4(path)


def _load_v6(path: Path) -> ReferenceModel:
    from voxport.exporters.silero import reference

    return reference.load_v6(path)


def _load_stock_v6(path: Path) -> ReferenceModel:
    from voxport.exporters.silero import stock

    return stock.load(path)


SILERO_V4 = Recipe(
    contract=SileroV4,
    source=GitHubFile(
        model="silero-vad-v4",
        repository="snakers4/silero-vad",
        revision="915dd3d639b8333a52e001af095f87c5b7f1e0ac",
        path="files/silero_vad.jit",
        sha256="082e21870cf7722b0c7fa5228eaed579efb6870df81192b79bed3f7bac2f738a",
        credit=_CREDIT,
    ),
    load=_load_v4,
)

SILERO_V6 = Recipe(
    contract=SileroV6,
    source=WheelFile(
        model="silero-vad-v6",
        wheel=IndexFile(
            "silero-vad==6.3",
            "silero_vad-6.3-py3-none-any.whl",
            "4ac390372ab796e13051684f3f61bb87e2ee49ed947626285f4d55a19e6a3b90",
        ),
        path="silero_vad/data/silero_vad.jit",
        sha256="07b3e9d41c520f59db3ca3f38fb944eb87e641bc3108ba14254f062b3fd9b24a",
        credit=_CREDIT,
    ),
    load=_load_v6,
    without_torch=TorchFree(_load_stock_v6, "upstream's ONNX file"),
)
