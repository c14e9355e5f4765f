"""Silero's reference models: a checkpoint's weights in the transcribed networks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from voxport.exporters import torch_archive, torch_models
from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.silero import SILERO_V4, SILERO_V6, v4, v6
from voxport.exporters.silero.contracts import SileroV4, SileroV6
from voxport.exporters.silero.networks import V4Network, V6Network
from voxport.storage import sha256_of

# Upstream's wrapper module holds one network for each sample rate.
_KEY_PREFIXES = {16_000: "_model.", 8000: "_model_8k."}
# The 8 kHz network, and the state that the wrapper was saved with.
_UNUSED_KEYS = ("_model_8k.*", "_state", "_context", "_h", "_c")
# The layer names of upstream's safetensors file.
_LAYER_ALIASES = {
    "stft_conv.weight": "stft.forward_basis_buffer",
    **{f"conv{index + 1}.": f"encoder.{index}.reparam_conv." for index in range(4)},
    "lstm_cell.": "decoder.rnn.",
    "final_conv.": "decoder.decoder.2.",
}


def load_v4(path: Path) -> ReferenceModel:
    return _load_reference(path, SILERO_V4, V4Network, _build_v4_reference)


def load_v6(path: Path) -> ReferenceModel:
    return _load_reference(path, SILERO_V6, V6Network, _build_v6_reference)


def _build_v4_reference(network: torch.nn.Module, sample_rate: int) -> ReferenceModel:
    state, parameters = torch_models.state_of(network), torch_models.parameters_of(network)
    contract = SileroV4().at_rate(sample_rate)
    export = partial(contract.rebuild, v4.prepare(state, contract.frame_size))
    run = torch_models.runner(network)
    return ReferenceModel(contract, lambda x: run([x[0], *x[-2:]]), export, parameters=parameters)


def _build_v6_reference(network: torch.nn.Module, sample_rate: int) -> ReferenceModel:
    state, parameters = torch_models.state_of(network), torch_models.parameters_of(network)
    contract = SileroV6().at_rate(sample_rate)
    export = partial(contract.rebuild, v6.prepare(state))
    # In float32, v6's own rounding error on quiet speech exceeds the gate's limit.
    run = torch_models.runner(network.double(), torch.float64)
    return ReferenceModel(contract, lambda x: run(x[:2]), export, parameters=parameters)


def _load_reference(
    path: Path,
    recipe: Recipe,
    build_network: Callable[[int], torch.nn.Module],
    build_reference: Callable[[torch.nn.Module, int], ReferenceModel],
) -> ReferenceModel:
    checkpoint = _read_checkpoint(path)
    is_stock = sha256_of(path) == recipe.source.sha256
    unused_keys = ("_model.*", *_UNUSED_KEYS) if is_stock else _UNUSED_KEYS

    def load_at_rate(sample_rate: int) -> ReferenceModel:
        network, prefix = build_network(sample_rate).eval(), _KEY_PREFIXES[sample_rate]
        state = {_normalize_key(str(key), prefix): value for key, value in checkpoint.items()}
        torch_models.load_state(network, state, path, recipe.name, unused_keys)
        return build_reference(network, sample_rate)

    # Fine-tuning normally leaves the 8 kHz network untrained, so only the stock one is offered.
    return replace(load_at_rate(16_000), at_rate=load_at_rate if is_stock else None)


def _read_checkpoint(path: Path) -> Mapping[str, torch.Tensor]:
    if not torch_archive.is_torchscript(path):
        return torch_models.read_state(path)
    return {key: torch.tensor(array) for key, array in torch_archive.read_arrays(path).items()}


def _normalize_key(key: str, prefix: str) -> str:
    for alias, name in _LAYER_ALIASES.items():
        if key.startswith(alias):
            return name + key.removeprefix(alias)
    return key.removeprefix(prefix)
