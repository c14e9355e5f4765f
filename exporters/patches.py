"""Temporary changes to upstream's code, each with the reason that it exists."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Protocol
from unittest import mock

from voxport.extras import replace_module


class Patch(Protocol):
    def apply(self) -> AbstractContextManager[object]: ...


@dataclass(frozen=True)
class AttributePatch:
    """Replaces an attribute of a module or a class, or adds one that a library has removed."""

    owner: object
    name: str
    replacement: object
    reason: str

    def apply(self) -> AbstractContextManager[object]:
        return mock.patch.object(self.owner, self.name, self.replacement, create=True)


@dataclass(frozen=True)
class ModulePatch:
    """Replaces a module with a stub, so that importing it runs none of its code."""

    name: str
    attributes: Mapping[str, object]
    reason: str

    def apply(self) -> AbstractContextManager[object]:
        stub = ModuleType(self.name)
        vars(stub).update(self.attributes)
        return replace_module(self.name, stub)


@contextmanager
def apply_patches(*patches: Patch) -> Iterator[None]:
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch.apply())
        yield
