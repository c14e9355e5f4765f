"""Hashes, the cache folder, and writes that land whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import IO

import platformdirs

from voxport.errors import InputError, VoxportError

MAX_MODEL_BYTES = 2_000_000_000  # an ONNX file cannot be much larger
_CLOCK_SLACK_SECONDS = 2


def cache_dir(*parts: str) -> Path:
    root = os.environ.get("VOXPORT_CACHE") or platformdirs.user_cache_dir("voxport")
    folder = Path(root, *parts).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A short key that changes when any part does."""
    digest = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def file_version(path: Path) -> tuple[object, ...]:
    """Changes when a file is edited or replaced, without reading it. Copies and archives keep a
    file's size and date, so those alone cannot tell two files apart."""
    status = path.stat()
    return path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def package_folders() -> dict[str, Path]:
    """By package. In an editable install, four of them lie outside voxport's own folder."""
    names = ("converters", "exporters", "metadata", "verify")
    specs = (find_spec(f"voxport.{name}") for name in names)
    found = {spec.name: Path(spec.origin).parent for spec in specs if spec and spec.origin}
    return {"voxport": Path(__file__).parent, **found}


@cache
def code_fingerprint() -> str:
    """Changes with any of voxport's code, so that no result outlives the code that made it."""
    homes = package_folders().values()
    files = {file.resolve() for home in homes for file in files_below(home, [".py"])}
    return fingerprint(*sorted(file.read_bytes() for file in files))


def require_file(path: Path, what: str, max_bytes: float = inf) -> None:
    # Unlike pathlib's, these do not raise for a name that is too long.
    if not os.path.isfile(path):  # noqa: PTH113
        cause = "is not a file" if os.path.lexists(path) else "does not exist"
        raise InputError(f"the {what} {path} {cause}.")
    if path.stat().st_size > max_bytes:
        raise InputError(f"the {what} {path} is over {max_bytes / 1e6:,g} MB, the limit.")


def files_below(folder: Path, suffixes: Sequence[str] = ()) -> list[Path]:
    """The files with these suffixes, or all files, at any depth. Links are followed, and each
    folder is read once. Hidden entries are other programs' own."""
    files, seen, pending = [], set(), deque([folder])
    while pending:
        if (real := (home := pending.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(home), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"cannot read the folder {home}: {error.strerror}.") from error
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            if not entry.is_symlink() and entry.is_dir():
                pending.appendleft(home / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112
                pending.append(home / entry.name)  # last, so that a folder keeps its real name
            elif Path(entry.name).suffix.lower() in suffixes if suffixes else entry.is_file():
                files.append(home / entry.name)
    return sorted(files)


def prepare_output(folder: Path) -> None:
    """Fail before the work rather than after it, and clear what a killed run left half written.
    Nothing is created."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from error
    for partial in folder.glob(".voxport-*.partial"):
        with suppress(FileNotFoundError, ValueError):
            if partial.is_file() and _is_abandoned(partial):
                partial.unlink()


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """A temporary directory. Those that killed processes left behind are removed first."""
    root = Path(tempfile.gettempdir())
    for directory in root.glob(".voxport-*.partial"):
        with suppress(FileNotFoundError, ValueError):
            if _is_abandoned(directory):
                shutil.rmtree(directory, ignore_errors=True)
    with tempfile.TemporaryDirectory(".partial", f".voxport-{os.getpid()}-") as name:
        yield Path(name)


def _is_abandoned(partial: Path) -> bool:
    import psutil

    try:
        writer = psutil.Process(int(partial.name.split("-")[1]))
        # A process that is younger than the file has only inherited its writer's number.
        younger = writer.create_time() > partial.stat().st_mtime + _CLOCK_SLACK_SECONDS
        return younger or writer.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def require_replaceable(path: Path, suffixes: Sequence[str]) -> None:
    """Checks a user's output path: a slip such as `--html model.onnx` must destroy nothing."""
    if path.suffix.lower() not in suffixes or (path.exists() and not path.is_file()):
        endings = " or ".join(filter(None, suffixes))
        raise InputError(f"{path} must be a file that ends in {endings}.")
    prepare_output(path.parent)


def partial_in(folder: Path) -> Path:
    """A name for an unfinished file, which `prepare_output` clears once this process is gone."""
    return folder / f".voxport-{os.getpid()}-{uuid.uuid4().hex[:8]}.partial"


@contextmanager
def writing(path: Path, what: object, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """The file, open for writing. With `sync`, it is on the disk when the block ends."""
    try:
        with path.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        raise VoxportError(f"cannot write {what}: {error.strerror}.") from error


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[Path]:
    """`content` on disk beside `path`, ready to be renamed onto it; removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_in(path.parent)
    try:
        with writing(partial, path) as file:
            file.write(content)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def atomic_write(path: Path, content: bytes) -> None:
    with staged(path, content) as partial:
        partial.replace(path)
