"""What every PyTorch reference needs: its weights in, its weights out, and a way to run it."""

import pickle
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch

from voxport.arrays import Array
from voxport.errors import InputError, as_input_error, first_line
from voxport.io.configuration import check_config_limits


def read_checkpoint(path: Path, plain_data: Sequence[Any] = ()) -> Any:
    """Loads only tensors and `plain_data` classes. Upstream's loaders would run the file's code."""
    with torch.serialization.safe_globals(list(plain_data)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        find_unsafe = torch.serialization.get_unsafe_globals_in_checkpoint
        try:
            if not (unsafe := find_unsafe(path) if zipfile.is_zipfile(path) else []):
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path} was not loaded: it is not a PyTorch checkpoint, or it is a pickle that "
                "would run code."
            ) from error
        except Exception as error:  # a damaged archive can raise anything
            raise InputError(
                f"{path} is truncated or is not a PyTorch checkpoint: {first_line(error)}."
            ) from error
    raise InputError(
        f"{path} was not loaded: unpickling it would run {', '.join(sorted(unsafe))}. "
        "Save it again with only its weights and its description."
    )


def read_state(
    path: Path, plain_data: Sequence[Any] = (), shown: Path | None = None
) -> Mapping[str, torch.Tensor]:
    """A checkpoint's tensors by name, whether or not a trainer has wrapped them."""
    try:
        checkpoint = read_checkpoint(path, plain_data)
    except InputError as error:  # about the archive that it came from, if any
        raise InputError(str(error).replace(str(path), str(shown or path))) from error
    state = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, Mapping) else None
    if not isinstance(state, Mapping):
        raise InputError(f"{shown or path} holds no named tensors.")
    return state


def load_state(
    model: torch.nn.Module,
    state: Mapping[str, torch.Tensor],
    path: Path,
    kind: str,
    unused: Sequence[str] = (),
) -> None:
    """Fill every tensor of `model`, or name the first one that the checkpoint gets wrong.
    `unused` holds the patterns of tensors that are known to play no part in inference."""
    wanted = model.state_dict()
    for key, tensor in wanted.items():
        if not isinstance(found := state.get(key), torch.Tensor):
            raise InputError(f"{path} is not a {kind} checkpoint: it has no {key}.")
        if found.shape != tensor.shape:
            raise InputError(
                f"{path} is not a {kind} checkpoint: its {key} is {list(found.shape)}, "
                f"not {list(tensor.shape)}."
            )
        if not found.isfinite().all():
            raise InputError(f"{path} is damaged: its {key} holds NaN or infinite values.")
    refuse_unexpected({k: v for k, v in state.items() if k not in wanted}, path, kind, unused)
    model.load_state_dict({key: state[key] for key in wanted})


def refuse_unexpected(
    state: Mapping[str, object], path: Path, kind: str, allowed: Sequence[str]
) -> None:
    """A layer that was dropped would be missing from the reference and the export alike. They would
    agree with each other but not with the model that was trained."""
    extra = [
        str(key)
        for key, value in state.items()
        if isinstance(value, torch.Tensor) and not any(fnmatchcase(str(key), p) for p in allowed)
    ]
    if extra:
        more = f" and {len(extra) - 1} more tensors" * (len(extra) > 1)
        raise InputError(
            f"{path} holds {extra[0]}{more}, for which voxport's {kind} has no place. "
            "It is another architecture, or holds more than the model's weights."
        )


def build(
    kind: Callable[..., Any], settings: Mapping[str, Any], origin: object, **parts: Any
) -> Any:
    """A module from a checkpoint's own `settings`."""
    check_config_limits(settings, origin)
    what = f"{getattr(kind, '__name__', kind)} rejects the settings in {origin}"
    with as_input_error(what, Exception):  # each class fails in a way of its own
        return kind(**{**settings, **parts})


def state_of(model: torch.nn.Module) -> dict[str, Array]:
    return {key: tensor.numpy() for key, tensor in model.state_dict().items()}


def parameters_of(model: torch.nn.Module) -> dict[str, Array]:
    """Views, since a copy of a Sortformer's would take 470 MB."""
    return {key: tensor.detach().numpy() for key, tensor in model.named_parameters()}


def from_waveform(model: Callable[[torch.Tensor], Any]) -> Callable[[Array], Array]:
    """For upstream's front end and network together."""
    return lambda samples: runner(model)([samples])[0]


def runner(
    model: Callable[..., Any], dtype: torch.dtype = torch.float32
) -> Callable[[Sequence[Array]], Sequence[Array]]:
    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        # Over frames and LSTM steps, threads gain a tenth at best. On a busy machine they wait for
        # each other 10 to 30 times as long as they work.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.no_grad():
                outputs = model(*(_tensor(array, dtype) for array in inputs))
        finally:
            torch.set_num_threads(threads)
        return [tensor.detach().numpy() for tensor in _flat(outputs)]

    return run


def require_module(found: object, origin: str) -> torch.nn.Module:
    if not isinstance(found, torch.nn.Module):
        raise InputError(f"{origin} must return a torch.nn.Module, not {type(found).__name__}.")
    return found.eval()


def _flat(outputs: object) -> list[torch.Tensor]:
    """The tensors of any nest of tuples, lists and dicts, in the order that ONNX gives them."""
    if isinstance(outputs, torch.Tensor):
        return [outputs]
    parts = [*outputs.values()] if isinstance(outputs, Mapping) else outputs
    return [t for part in parts for t in _flat(part)] if isinstance(parts, list | tuple) else []


def _tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None)
