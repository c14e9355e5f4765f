"""Upstream's PyanNet, from a checkpoint or from the hub's token-free weights."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyannote.audio.core.task import Problem, Resolution, Specifications
from pyannote.audio.models.segmentation import PyanNet
from torch.torch_version import TorchVersion

from voxport.errors import InputError, as_input_error
from voxport.exporters import torch_models
from voxport.exporters.pyannote import SEGMENTATION, hub_weights, layers
from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.exporters.recipe import ReferenceModel
from voxport.frontends.base import FrontEnd
from voxport.io.configuration import check_config_limits
from voxport.storage import sha256_of
from voxport.tasks.segmentation import MAX_LOCAL_SPEAKERS

PLAIN_DATA: list[Any] = [Specifications, Problem, Resolution, TorchVersion]
_HYPERPARAMETERS = ("sincnet", "lstm", "linear", "sample_rate", "num_channels")
_WINDOW_SECONDS = (0.1, 120)


def pyannet(path: Path) -> Any:
    is_hub_onnx = sha256_of(path) == SEGMENTATION.source.sha256
    return (_from_hub_onnx(path) if is_hub_onnx else _from_checkpoint(path)).eval()


def load(path: Path) -> ReferenceModel:
    model = pyannet(path)
    bank = model.sincnet.conv1d[0].filterbank
    filters = bank.filters().detach()
    state = {**torch_models.state_of(model), "sinc_filters": filters.numpy()}

    # In float32, the model's own rounding moves its outputs on quiet speech by more than the gate
    # allows a file. So it runs in float64, on the very filters that it was trained with.
    bank.filters = filters.double
    contract, trained = _contract(model), torch_models.parameters_of(model)
    run = torch_models.runner(model.double(), torch.float64)
    return ReferenceModel(
        contract,
        run,
        partial(contract.rebuild, layers.prepare(state)),
        windows=lambda windows: np.exp(run([windows[:, None]])[0]),
        parameters=trained,
    )


def _contract(model: Any) -> PyanNetContract:
    task, rate = model.specifications, model.hparams.sample_rate
    window, stride = round(task.duration * rate), model.sincnet.stride
    return PyanNetContract(
        front_end=FrontEnd(sample_rate=rate),
        window_size=window,
        window_shift=min(rate, window // 2) // stride * stride,
        receptive_field_size=model.receptive_field_size(1),
        receptive_field_shift=model.receptive_field_size(2) - model.receptive_field_size(1),
        num_speakers=len(task.classes),
        powerset_max_classes=task.powerset_max_classes,
        num_classes=model.dimension,
    )


def _new_model(task: Any, **hyperparameters: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        model = PyanNet(**hyperparameters)
        model.specifications = task
        model.build()
    return model


def _from_hub_onnx(path: Path) -> Any:
    # The ONNX file keeps no task description; this is the official checkpoint's.
    task = Specifications(
        Problem.MONO_LABEL_CLASSIFICATION,
        Resolution.FRAME,
        duration=10.0,
        classes=[f"speaker#{number}" for number in (1, 2, 3)],
        powerset_max_classes=2,
        permutation_invariant=True,
    )
    model = _new_model(task, lstm={"num_layers": 4})
    state = hub_weights.recover(path, torch_models.state_of(model))
    torch_models.load_state(model, {k: torch.tensor(v) for k, v in state.items()}, path, "PyanNet")
    return model


def _from_checkpoint(path: Path) -> Any:
    checkpoint = torch_models.read_checkpoint(path, PLAIN_DATA)
    try:
        details, state = checkpoint["pyannote.audio"], dict(checkpoint["state_dict"])
        architecture, task = details["architecture"]["class"], details["specifications"]
    except (KeyError, TypeError, IndexError, ValueError) as error:
        raise InputError(
            f"{path} is not a pyannote.audio checkpoint: it lacks the model's description."
        ) from error
    if architecture != "PyanNet":
        raise InputError(f"{path} holds a {architecture} model, and voxport exports only PyanNet.")
    _check_task(task, path)
    saved = checkpoint.get("hyper_parameters", {})
    settings = {key: saved[key] for key in _HYPERPARAMETERS if key in saved}
    check_config_limits(settings, path)
    what = f"PyanNet rejects the settings in {path}"
    with as_input_error(what, TypeError, ValueError, RuntimeError):
        model = _new_model(task, **settings)
    torch_models.load_state(model, state, path, "PyanNet")
    return model


def _check_task(task: Any, path: Path) -> None:
    if not isinstance(task, Specifications):
        raise InputError(f"{path} holds a multi-task model, and voxport exports only one head.")
    if task.powerset_max_classes is None:
        head = task.problem.name.lower().replace("_", " ").replace("multi label", "multilabel")
        raise InputError(
            f"{path} has a {head} head. voxport, like sherpa-onnx, takes only a powerset head."
        )
    if len(task.classes) > MAX_LOCAL_SPEAKERS:
        raise InputError(
            f"{path} has {len(task.classes)} speakers; the limit is {MAX_LOCAL_SPEAKERS}."
        )
    shortest, longest = _WINDOW_SECONDS
    if not shortest <= task.duration <= longest:
        raise InputError(
            f"{path} has a window of {task.duration:g} s, outside {shortest} to {longest} s."
        )
