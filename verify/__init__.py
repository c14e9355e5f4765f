"""Checking that a file does what its reference does: corpus, gate, reports and kits."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxport.commands.verify import verify

__all__ = ["verify"]


def __getattr__(name: str) -> Any:
    """The command's function lives above this package, and is only offered here."""
    if name not in __all__:
        raise AttributeError(name)
    from voxport.commands.verify import verify

    return verify
