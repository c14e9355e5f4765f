"""FunASR's SOND and x-vector classes, which import modules that the package no longer has."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.frontends.fbank import FbankConfig
from voxport.io.configuration import section
from voxport.io.frontend_config import front_end_of

# Abstract bases, and what only training uses: an empty module class stands in for each.
_GONE = {
    "frontends.abs_frontend": "AbsFrontend",
    "layers.abs_normalize": "AbsNormalize",
    "models.base_model": "FunASRModel",
    "models.decoder.abs_decoder": "AbsDecoder",
    "models.encoder.abs_encoder": "AbsEncoder",
    "models.postencoder.abs_postencoder": "AbsPostEncoder",
    "models.preencoder.abs_preencoder": "AbsPreEncoder",
    "models.specaug.abs_profileaug": "AbsProfileAug",
    "models.specaug.abs_specaug": "AbsSpecAug",
    "utils.hinter": "hint_once",
}
_MOVED = {
    "metrics": "metrics.common",
    "models.ctc": "models.ctc.ctc",
    "models.pooling.statistic_pooling": "models.sond.pooling.statistic_pooling",
}


def _stand_ins() -> dict[str, ModuleType]:
    modules = {old: import_module(f"funasr.{new}") for old, new in _MOVED.items()}
    for path, name in _GONE.items():
        modules[path] = ModuleType(path)
        setattr(modules[path], name, type(name, (torch.nn.Module,), {}))
    return {f"funasr.{path}": module for path, module in modules.items()}


def _import_modules() -> dict[str, ModuleType]:
    """Imports the modules. The stand-ins go afterwards, so the rest of FunASR never sees them."""
    stand_ins = _stand_ins()
    real = {name: sys.modules.get(name) for name in stand_ins}
    sys.modules.update(stand_ins)
    encoders = ("conv", "fsmn", "resnet34", "self_attention")
    paths = ["sond.e2e_diar_sond", "sond.sv_decoder", "sond.pooling.statistic_pooling"]
    paths += ["xvector.e2e_sv", "sond.encoder.ci_scorers"]
    paths += [f"sond.encoder.{name}_encoder" for name in encoders]
    try:
        return {path.rpartition(".")[2]: import_module(f"funasr.models.{path}") for path in paths}
    finally:
        for name, module in real.items():
            sys.modules.update({name: module}) if module else sys.modules.pop(name)


MODULES: dict[str, Any] = _import_modules()


def part(
    config: Mapping[str, Any], name: str, classes: Mapping[str, Any], origin: Path, **more: Any
) -> Any:
    """The one of `classes` that the configuration names, built from its settings."""
    if not (kind := config.get(name)):
        return None
    if str(kind).lower() not in classes:
        raise InputError(f"{origin} has the {name} {kind}, and voxport takes {', '.join(classes)}.")
    settings = section(config, f"{name}_conf", origin) | more
    return torch_models.build(classes[str(kind).lower()], settings, origin)


def plain_front_end(config: Mapping[str, Any], origin: Path) -> FbankConfig:
    fbank = front_end_of(config, origin)
    if config.get("cmvn_file") or (fbank.lfr_m, fbank.lfr_n) != (1, 1):
        raise InputError(f"{origin} has CMVN or stacked frames, which voxport does not take here.")
    return fbank
