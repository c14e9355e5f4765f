"""WeSpeaker's ResNet34 speaker embeddings, as pyannote.audio packs them."""

from pathlib import Path

from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import HubFile
from voxport.exporters.wespeaker.contract import WeSpeaker
from voxport.metadata.manifest import Credit

_CREDIT = Credit("WeSpeaker", "CC-BY-4.0")
_SHERPA_ONNX_FILE = "5ef208a9da1453335308a6b6f4e6dfbd7e183a38b604de0a57664f45d257fe94"


def _load(path: Path) -> ReferenceModel:
    from voxport.exporters.wespeaker import reference

    return reference.load(path)


WESPEAKER = Recipe(
    contract=WeSpeaker,
    source=HubFile(
        model="wespeaker-resnet34",
        repository="pyannote/wespeaker-voxceleb-resnet34-LM",
        revision="837717ddb9ff5507820346191109dc79c958d614",
        path="pytorch_model.bin",
        sha256="366edf44f4c80889a3eb7a9d7bdf02c4aede3127f7dd15e274dcdb826b143c56",
        credit=_CREDIT,
    ),
    load=_load,
    hub_file="pytorch_model.bin",
    known_checkpoints={_SHERPA_ONNX_FILE: _CREDIT},
    by_name_only=True,
)
