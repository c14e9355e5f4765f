"""Segments as WAV files of their own. Each carries a mark, by which a rerun knows it for ours."""

import io
import re
import struct
import wave
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from voxport.errors import InputError
from voxport.io.recording import Recording
from voxport.runtime.buffers import AudioBuffer
from voxport.spans import Segment, Turn
from voxport.storage import atomic_write, fingerprint

_FULL_SCALE = 2**15
_HEADER_BYTES, _MARK_BYTES = 44, 62
_NAME = re.compile(r"(.+)_\d{8,}_\d{8,}(_channel_\d+)?\.wav")


def save_clip(
    folder: Path, recording: Recording, identity: str, buffer: AudioBuffer, span: Segment | Turn
) -> Path:
    samples = np.rint(buffer.excerpt(span) * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    pcm = samples.astype("<i2").tobytes()
    with wave.open(plain := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, buffer.rate, 0, "NONE", ""))
        file.writeframes(pcm)
    times = "_".join(f"{round((recording.offset + time) * 1000):08d}" for time in span[:2])
    channel = f"_{span.speaker}" if isinstance(span, Turn) else ""
    path = folder / f"{recording.name}_{times}{channel}.wav"
    if path.exists() and not _is_untouched(path) and path.read_bytes() != plain.getvalue():
        raise InputError(f"{path} is not a clip as voxport wrote it. Move it away.")
    body = plain.getvalue()[8:] + _mark(identity, pcm)
    atomic_write(path, b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def is_clip_in(folder: Path | None, path: Path) -> bool:
    """Whether `path` is a clip that voxport saved in `folder`."""
    if folder is None or not _NAME.fullmatch(path.name):
        return False
    return path.parent.resolve() == folder.resolve() and _identity_in(path) is not None


def _mark(identity: str, pcm: bytes) -> bytes:
    """A standard INFO chunk, with keys of the recording and of the clip's own samples."""
    text = f"voxport {identity} {fingerprint(pcm)}\0".encode()
    return struct.pack("<4sI4s4sI", b"LIST", len(text) + 12, b"INFO", b"ICMT", len(text)) + text


def _identity_in(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-_MARK_BYTES, io.SEEK_END)
        if found := re.search(rb"voxport (\w{16}) \w{16}\0$", file.read()):
            return found[1].decode()
    return None


def _is_untouched(path: Path) -> bool:
    if not (identity := _identity_in(path)):
        return False
    content = path.read_bytes()
    return content[-_MARK_BYTES:] == _mark(identity, content[_HEADER_BYTES:-_MARK_BYTES])


class EarlierClips:
    """The clips in a folder before this run, by the name and the identity of each recording."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_identity: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for path in folder.glob("*.wav"):
            if (parts := _NAME.fullmatch(path.name)) and (identity := _identity_in(path)):
                self._by_name[parts[1]].append(path)
                self._by_identity[identity].append((parts[1], path))

    def remove(self, recording: Recording, keep: Collection[Path], names: Collection[str]) -> None:
        """Removes the clips that `keep` replaces. `names` are of all recordings in this run."""
        stale = {
            path
            for name, path in self._by_identity[recording.identity()]
            if name == recording.name or name not in names
        }
        # Arrays and stdin all share a name, and their clips may be the only copy of the audio.
        if isinstance(recording.source, Path) and not recording.is_live:
            stale.update(self._by_name[recording.name])
        for path in filter(_is_untouched, stale.difference(keep)):
            path.unlink(missing_ok=True)
