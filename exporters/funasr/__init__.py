"""FunASR's FSMN-VAD, its SOND diarizer, and the x-vector model that SOND's profiles come from."""

from pathlib import Path

from voxport.chatter import silenced
from voxport.exporters.funasr.fsmn import FsmnVad
from voxport.exporters.funasr.sond import Sond, XVector
from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import ModelScopeFile, PinnedFolder, Unpinned
from voxport.metadata.manifest import Credit

_CREDIT = Credit("FunASR (Alibaba)", "Apache-2.0")
_FSMN_FILES = {
    "model.pt": "b3be75be477f0780277f3bae0fe489f48718f585f3a6e45d7dd1fbb1a4255fc5",
    "config.yaml": "486861ca26ddb79081663b6179cb204c6bfae71c52f04aafc48a9e9d8dde1e93",
    "am.mvn": "6820fef9687708c4fc3fab2530179c8fcea6262daa25514380056cd8f6eb1754",
}


def _load_fsmn(path: Path) -> ReferenceModel:
    with silenced():
        from voxport.exporters.funasr import fsmn_reference

    return fsmn_reference.load(path)


def _load_sond(path: Path) -> ReferenceModel:
    with silenced():
        from voxport.exporters.funasr import sond_reference

    return sond_reference.load(path)


def _load_xvector(path: Path) -> ReferenceModel:
    with silenced():
        from voxport.exporters.funasr import xvector_reference

    return xvector_reference.load(path)


FSMN_VAD = Recipe(
    contract=FsmnVad,
    source=PinnedFolder.of(
        ModelScopeFile(
            model="fsmn-vad",
            repository="iic/speech_fsmn_vad_zh-cn-16k-common-pytorch",
            revision="v2.0.4",
            path=name,
            sha256=sha256,
            credit=_CREDIT,
        )
        for name, sha256 in _FSMN_FILES.items()
    ),
    folder=tuple((name,) for name in _FSMN_FILES),
    load=_load_fsmn,
    packages=("funasr",),
    by_name_only=True,
)

SOND = Recipe(
    contract=Sond,
    source=Unpinned.of(
        "sond", "ModelScope's damo/speech_diarization_sond-zh-cn-alimeeting-16k-n16k4-pytorch"
    ),
    folder=(("sond.pb", "sond.pth", "model.pt", "model.pb"), ("sond.yaml", "config.yaml")),
    load=_load_sond,
    packages=("funasr",),
    by_name_only=True,
    real_weights_tested=False,
)

XVECTOR = Recipe(
    contract=XVector,
    description="speaker embedding, for SOND's profiles",
    source=Unpinned.of(
        "xvector", "ModelScope's damo/speech_xvector_sv-zh-cn-cnceleb-16k-spk3465-pytorch"
    ),
    folder=(("sv.pb", "sv.pth", "model.pt", "model.pb"), ("sv.yaml", "config.yaml")),
    load=_load_xvector,
    packages=("funasr",),
    by_name_only=True,
    real_weights_tested=False,
)
