"""The gate's rule for metadata: each key on which outputs depend has the reference's value."""

from collections.abc import Mapping
from pathlib import Path

from voxport.errors import GateError, InputError
from voxport.metadata.contract import Contract
from voxport.metadata.parity import Failure


def find_metadata_failures(metadata: Mapping[str, str], contract: Contract) -> list[Failure]:
    def differs(key: str) -> bool:
        try:
            return contract.from_metadata(expected | {key: metadata[key]}) != contract
        except InputError:
            return True

    expected = contract.metadata()
    text = "has {}={:.200} in its metadata, where the reference has {:.200}"
    return [
        Failure("metadata", text.format(key, metadata[key], value))
        for key, value in expected.items()
        if key in metadata and key not in contract.informative_keys and differs(key)
    ]


def require_matching_metadata(path: Path, metadata: Mapping[str, str], contract: Contract) -> None:
    """For a source file, whose metadata every file that is derived from it inherits."""
    if failures := find_metadata_failures(metadata, contract):
        raise GateError(f"{path} {failures[0].text}. Nothing was written. Export it again.")
