"""All the files of a model or a checkpoint, for hashing and measuring it."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from voxport.storage import MAX_MODEL_BYTES, files_below, require_file, sha256_of


def list_model_files(path: Path) -> list[Path]:
    """A file and its external data, or a directory's files at any depth. Links are followed."""
    if path.is_dir():
        return [file for file in files_below(path) if "__pycache__" not in file.parts]
    if path.suffix.lower() != ".onnx" or not _may_have_external_data(path):
        return [path]
    from voxport.metadata import external_data, onnx_file

    return [path, *external_data.find_data_files(onnx_file.read_graph(path), path)]


def _may_have_external_data(path: Path) -> bool:
    """A search for the key as protobuf encodes it, which spares most commands importing onnx."""
    require_file(path, "model", MAX_MODEL_BYTES)
    return b"\x0a\x08location" in path.read_bytes()


def hash_model_files(paths: Iterable[Path]) -> str:
    """For a model that is a single file, this is that file's sha256."""
    return combine_hashes([sha256_of(file) for path in paths for file in list_model_files(path)])


def combine_hashes(hashes: Sequence[str]) -> str:
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
