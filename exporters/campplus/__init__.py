"""CAM++ speaker embeddings, from 3D-Speaker."""

from pathlib import Path

from voxport.exporters.campplus.contract import CamPlus
from voxport.exporters.recipe import Recipe, ReferenceModel, TorchFree
from voxport.exporters.sources import ModelScopeFile
from voxport.metadata.manifest import Credit


def _load(path: Path) -> ReferenceModel:
    from voxport.exporters.campplus import reference

    return reference.load(path)


def _load_stock(path: Path) -> ReferenceModel:
    from voxport.exporters.campplus import stock

    return stock.load(path)


CAMPPLUS = Recipe(
    contract=CamPlus,
    source=ModelScopeFile(
        model="campplus",
        repository="iic/speech_campplus_sv_zh_en_16k-common_advanced",
        revision="v1.0.0",
        path="campplus_cn_en_common.pt",
        sha256="92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
        credit=Credit("3D-Speaker (Alibaba)", "Apache-2.0"),
    ),
    load=_load,
    without_torch=TorchFree(_load_stock, "stored outputs of upstream's PyTorch model"),
    packages=("funasr",),
    by_name_only=True,
    for_diarization=("model.int8.onnx",),
)
