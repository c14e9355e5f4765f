"""The model configurations in NeMo's repository, which no NeMo package on PyPI ships."""

import functools

from omegaconf import OmegaConf

from voxport import VoxportError
from voxport.exporters.sources import GitHubFile
from voxport.metadata.manifest import Credit

REVISION = "8cfedd7203462cb251a914e700e5605444277561"
DIARIZERS = "examples/speaker_tasks/diarization/conf/neural_diarizer"
FILES = {
    "sortformer": (
        f"{DIARIZERS}/sortformer_diarizer_hybrid_loss_4spk-v1.yaml",
        "a73111a367b3bb94a0276c0397ff721382c5d96b9fe5a2941d5730c1815c1528",
    ),
    "sortformer-streaming": (
        f"{DIARIZERS}/streaming_sortformer_diarizer_4spk-v2.yaml",
        "b18585772c44e7eb8b9456644dd40940a4d4f38e301143ae1545f9ef32ebb7b5",
    ),
    "titanet-small": (
        "examples/speaker_tasks/recognition/conf/titanet-small.yaml",
        "6bb4eed7cb6ba832d1482cc603affd1278b946319d737d669470b3fa5ee00d4d",
    ),
    "titanet-large": (
        "examples/speaker_tasks/recognition/conf/titanet-large.yaml",
        "fca12d08547fabf4dc1ff784a255bfe55b15f520b280e7667f2e98cdb82215fd",
    ),
    "marblenet-20ms": (
        "examples/asr/conf/marblenet/marblenet_3x2x64_20ms.yaml",
        "770d38e808193663bf593f35ca84806228505a572d8ed84af8d9ffe1e5a1c79b",
    ),
}


@functools.cache
def locate(name):
    """From `$VOXPORT_MODELS/nemo-configs/` or GitHub. None if neither can be reached."""
    path, sha256 = FILES[name]
    source = GitHubFile(
        model="nemo-configs",
        repository="NVIDIA/NeMo",
        revision=REVISION,
        path=path,
        sha256=sha256,
        credit=Credit("NVIDIA", "Apache-2.0"),
    )
    try:
        return source.locate()
    except VoxportError as error:
        if "cannot download" not in str(error):  # a wrong hash is a fault
            raise
        return None


def published(name):
    """The `model` section without its data sets, or None."""
    if not (path := locate(name)):
        return None
    config = OmegaConf.load(path)
    for key in ("train_ds", "validation_ds", "test_ds"):
        config.model[key] = None
    return OmegaConf.create(OmegaConf.to_container(config.model, resolve=True))
