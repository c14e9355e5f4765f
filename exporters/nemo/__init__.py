"""NVIDIA NeMo's Sortformer, MarbleNet and TitaNet, from .nemo archives."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from voxport.chatter import silenced
from voxport.exporters.nemo.marblenet import MarbleNet
from voxport.exporters.nemo.sortformer import Sortformer, StreamingSortformer
from voxport.exporters.nemo.titanet import TitaNet
from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import Unpinned


def _load_reference(module_name: str, function_name: str, path: Path) -> ReferenceModel:
    from voxport.exporters.nemo.compatibility import PATCHES
    from voxport.exporters.patches import apply_patches

    with apply_patches(*PATCHES):
        with silenced():
            module = import_module(f"{__name__}.{module_name}")
        reference: ReferenceModel = getattr(module, function_name)(path)
    return reference


SORTFORMER = Recipe(
    contract=Sortformer,
    description="end-to-end diarization, offline",
    source=Unpinned.of("sortformer", "nvidia/diar_sortformer_4spk-v1"),
    load=partial(_load_reference, "sortformer_reference", "load_offline"),
    hub_file="*.nemo",
    packages=("nemo_toolkit",),
    by_name_only=True,
    real_weights_tested=False,
)

STREAMING_SORTFORMER = replace(
    SORTFORMER,
    contract=StreamingSortformer,
    description="end-to-end diarization, streaming",
    source=Unpinned.of("sortformer-streaming", "nvidia/diar_streaming_sortformer_4spk-v2.1"),
    load=partial(_load_reference, "sortformer_reference", "load_streaming"),
)

MARBLENET = Recipe(
    contract=MarbleNet,
    source=Unpinned.of("marblenet", "frame_vad_multilingual_marblenet_v2.0.nemo"),
    load=partial(_load_reference, "marblenet_reference", "load"),
    hub_file="*.nemo",
    packages=("nemo_toolkit",),
    by_name_only=True,
)

TITANET = replace(
    MARBLENET,
    contract=TitaNet,
    source=Unpinned.of("titanet", "nvidia/speakerverification_en_titanet_large"),
    load=partial(_load_reference, "titanet_reference", "load"),
    real_weights_tested=False,
)
