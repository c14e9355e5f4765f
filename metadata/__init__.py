"""What files say about themselves: contracts, gates, manifests and model cards."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxport.commands.metadata import repair, set

__all__ = ["repair", "set"]


def __getattr__(name: str) -> Any:
    """The commands' functions live above this package, and are only offered here."""
    if name not in __all__:
        raise AttributeError(name)
    from voxport.commands import metadata

    return getattr(metadata, name)
