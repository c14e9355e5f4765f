"""Detecting a recipe whose `load_state_dict(strict=False)` left its weights unloaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from voxport.errors import InputError
from voxport.exporters.patches import AttributePatch


@contextmanager
def require_loaded_weights() -> Iterator[None]:
    """Raise InputError if keys found no layer while parameters stayed at their initial values."""
    load_state_dict = torch.nn.Module.load_state_dict
    loaded_ids, incomplete_calls = set[int](), []

    def record_call(
        module: torch.nn.Module, state_dict: Mapping[str, Any], *arguments: Any, **options: Any
    ) -> Any:
        result = load_state_dict(module, state_dict, *arguments, **options)
        parameters = dict(module.named_parameters(remove_duplicate=False))
        missing = {key: parameters[key] for key in result.missing_keys if key in parameters}
        loaded_ids.update(id(value) for key, value in parameters.items() if key not in missing)
        if result.unexpected_keys or not state_dict:
            incomplete_calls.append((missing, result.unexpected_keys))
        return result

    reason = "The export and its reference would agree on the same untrained weights."
    with AttributePatch(torch.nn.Module, "load_state_dict", record_call, reason).apply():
        yield
    for missing, unexpected_keys in incomplete_calls:
        if keys := [key for key, value in missing.items() if id(value) not in loaded_ids]:
            raise InputError(
                f"the recipe's load function left {len(keys)} parameters unloaded, such as "
                f"{keys[0]}. The checkpoint's unused keys include "
                f"{', '.join(unexpected_keys[:3]) or 'none: it is empty'}. Rename the keys to "
                "match, and load them with strict=True."
            )
