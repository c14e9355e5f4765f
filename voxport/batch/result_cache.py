"""A folder of results that remembers what it wrote, so that a rerun can skip or replace it."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec
from msgspec import Struct

from voxport.errors import InputError
from voxport.storage import prepare_output, sha256_of, staged

_FOLDER = ".voxport"


class Origin(Struct, frozen=True):
    """What a result was made from."""

    key: str = ""  # of the audio, the models, the settings and the code
    audio: str = ""  # of the audio alone
    identity: str = ""  # of the recording, whatever its name


class _Entry(Origin, frozen=True, kw_only=True):
    sha256: str
    value: Any
    companions: list[str]  # the paths of its pictures and clips

    @property
    def paths(self) -> list[Path]:
        return [*map(_path, self.companions)]


class ResultCache:
    def __init__(self, folder: Path) -> None:
        prepare_output(folder)
        prepare_output(folder / _FOLDER)
        self._folder = folder
        self._by_identity: dict[str, list[str]] | None = None

    def finished(self, name: str, key: str) -> Any:
        """The value cached with an up-to-date result, or None if the result has to be made."""
        entry = self._entry(name) if (self._folder / name).exists() else None
        if entry and entry.key == key and all(path.exists() for path in entry.paths):
            return entry.value
        self.require_ours(name)
        return None

    def require_ours(self, name: str) -> None:
        """A file that we did not write, such as a user's own labels, is never replaced."""
        path, entry = self._folder / name, self._entry(name)
        if path.exists() and (entry is None or entry.sha256 != sha256_of(path)):
            cause = "was edited since voxport wrote it" if entry else "was not written by voxport"
            raise InputError(f"{path} {cause}. Move it away, or choose another `out_dir`.")

    def put(
        self,
        name: str,
        content: bytes | Path,
        origin: Origin = Origin(),  # noqa: B008
        value: Any = None,
        companions: Sequence[Path] = (),
    ) -> None:
        """Stores bytes or a staged file. No interruption leaves a file with another's entry."""
        path = self._folder / name
        with nullcontext(content) if isinstance(content, Path) else staged(path, content) as ready:
            entry = _Entry(
                **msgspec.structs.asdict(origin),
                sha256=sha256_of(ready),
                value=value,
                companions=[*map(_text, companions)],
            )
            with staged(self._entry_file(name), msgspec.json.encode(entry)) as entry_file:
                path.unlink(missing_ok=True)
                entry_file.replace(self._entry_file(name))
            ready.replace(path)

    def remove_companions(self, name: str, folders: Collection[Path], keep: set[Path]) -> None:
        """Removes a result's pictures and clips from `folders`, unless they were edited since."""
        for path in entry.paths if (entry := self._entry(name)) else ():
            with suppress(FileNotFoundError):
                is_edited = path.stat().st_mtime_ns > self._entry_file(name).stat().st_mtime_ns
                if path.parent in folders and path not in keep and not is_edited:
                    path.unlink()

    def remove(self, name: str) -> None:
        """Removes a result and its entry, unless the user has edited it."""
        with suppress(InputError):
            self.require_ours(name)
            (self._folder / name).unlink(missing_ok=True)
            self._entry_file(name).unlink(missing_ok=True)

    def is_of_other_audio(self, name: str, origin: Origin) -> bool:
        return bool((entry := self._entry(name)) and entry.audio not in ("", origin.audio))

    def names_of(self, identity: str) -> list[str]:
        """The results that a recording had before this run."""
        if self._by_identity is None:
            self._by_identity = defaultdict(list)
            for entry_file in (self._folder / _FOLDER).glob("*.done"):
                if entry := self._entry(entry_file.stem):
                    self._by_identity[entry.identity].append(entry_file.stem)
        return self._by_identity[identity]

    def _entry_file(self, name: str) -> Path:
        return _entry_file(self._folder / name)

    def _entry(self, name: str) -> _Entry | None:
        try:
            return msgspec.json.decode(self._entry_file(name).read_bytes(), type=_Entry)
        except FileNotFoundError, msgspec.DecodeError:
            return None


def is_result(path: Path) -> bool:
    """Whether voxport wrote this file into an `out_dir`."""
    return os.path.exists(_entry_file(path))  # noqa: PTH110


def _entry_file(result: Path) -> Path:
    """An entry's file. It has its own suffix, so that a search for results skips it."""
    return result.parent / _FOLDER / f"{result.name}.done"


def _text(path: Path) -> str:
    """JSON holds only Unicode, so any other path is stored as a URL."""
    text = str(path.absolute())
    return text if text.isprintable() else f"file:{quote_from_bytes(os.fsencode(text))}"


def _path(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text[5:])) if text.startswith("file:") else text)
