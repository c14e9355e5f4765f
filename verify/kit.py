"""A kit: model files with test speech and the reference's outputs, to be checked where they run."""

import io
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Annotated, cast
from weakref import WeakKeyDictionary, finalize

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.lib.npyio import NpzFile

from voxport.arrays import Array
from voxport.errors import InputError, first_line
from voxport.metadata.contract import Model
from voxport.metadata.manifest import FileName, format_version
from voxport.metadata.parity import Precision
from voxport.runtime.runner import FunctionRunner
from voxport.storage import fingerprint, require_file, sha256_of
from voxport.verify.corpus import PCM16_STEPS, Clip, ClipsOnDisk, Corpus
from voxport.verify.gate import Gate
from voxport.verify.timing import real_time_factor
from voxport.verify.verdict import Verdict

INDEX, ARRAYS = "kit.json", "speech.npz"
FORMAT_VERSION = 2
_MAX_INDEX_BYTES = 100_000_000
_DAMAGE = (OSError, ValueError, EOFError, KeyError, RecursionError, zipfile.BadZipFile, zlib.error)
# At most one folder deep. Listed files are read and removed, so nothing may point outside the kit.
type _Name = Annotated[str, Meta(pattern=r"^((?!\.\.?/)[^/\\:]+/)?(?!\.\.?$)[^/\\]+$")]
type OpenFile = Callable[[Path], tuple[Model, Precision]]


class StoredClip(Struct, omit_defaults=True):
    name: str
    samples: str  # this and `expected` name arrays in the archive; this one is int16 or float32
    expected: str
    start: float = 0.0
    built_in: bool = True
    overlap: bool = False
    live: bool = False
    noise: dict[int, float] = {}  # how far last-bit noise moves the reference, in some windows


class Entry(Struct, omit_defaults=True):
    """One model file, and what it is checked on."""

    model: _Name
    sha256: dict[_Name, str]  # of each file that holds a part of the model
    corpora: Annotated[
        dict[str, Annotated[list[StoredClip], Meta(min_length=1)]], Meta(min_length=1)
    ]
    baseline: str = ""  # for an NPU's file, the one that it has to beat on the CPU
    notes: list[str] = []


class Index(Struct):
    format_version: int
    files: Annotated[list[Entry], Meta(min_length=1)]
    contents: list[_Name]  # all that was written, which the next kit in this folder replaces


class _IndexV1(Struct):
    model: FileName
    sha256: str
    corpora: dict[str, list[str]]  # each corpus's clips, in the order of the arrays

    def upgraded(self) -> Index:
        keys = (f"arr_{number}" for number in count())
        corpora = {
            name: [StoredClip(c, next(keys), next(keys), built_in=name != "audio") for c in clips]
            for name, clips in self.corpora.items()
        }
        entry = Entry(self.model, {self.model: self.sha256}, corpora)
        return Index(1, [entry], [self.model, ARRAYS, "README.txt"])


class Archive:
    """The arrays of a kit that is being made. Files share the ones that are equal."""

    def __init__(self) -> None:
        self._content = io.BytesIO()
        # Compressing would take most of the command's time, and saves little of 16-bit audio.
        self._zip, self._names = zipfile.ZipFile(self._content, "w"), set[str]()
        finalize(self, self._zip.close)  # after an error, before its buffer is collected

    def store(self, clip: Clip, expected: Array, noise: Mapping[int, float]) -> StoredClip:
        steps = clip.samples * PCM16_STEPS
        pcm = steps.clip(-PCM16_STEPS, PCM16_STEPS - 1).astype(np.int16)
        names = self._add(pcm if np.array_equal(pcm, steps) else clip.samples), self._add(expected)
        return StoredClip(
            clip.name, *names, clip.start, clip.built_in, clip.overlap, clip.live, dict(noise)
        )

    def _add(self, array: Array) -> str:
        if (name := fingerprint(array.tobytes(), array.shape, array.dtype)) not in self._names:
            self._names.add(name)
            with self._zip.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
        return name

    def content(self) -> bytes:
        self._zip.close()
        return self._content.getvalue()


def read_index(kit: Path) -> Index:
    require_file(kit / INDEX, "kit's index", _MAX_INDEX_BYTES)
    try:
        text = (kit / INDEX).read_text("utf-8-sig")
        if (version := format_version(text)) > FORMAT_VERSION:
            raise InputError(f"{kit} was written by a newer voxport. Install the wheel in it.")
        if version == 1:
            return msgspec.json.decode(text, type=_IndexV1).upgraded()
        return msgspec.json.decode(text, type=Index)
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise _damaged(kit, error) from error


def run(kit: Path, open_file: OpenFile) -> list[Verdict]:
    entries = read_index(kit).files
    with _whole(kit, entries) as arrays:
        verdicts = {entry.model: _check(kit, entry, arrays, open_file) for entry in entries}
    for entry in entries:
        ours, other = verdicts[entry.model], verdicts.get(entry.baseline)
        if other and other.real_time_factor and ours.real_time_factor:
            ratio = other.real_time_factor / ours.real_time_factor
            winner = "NPU" if ratio > 1 else "CPU"
            ours.notes.append(
                f"the {winner} is faster: this file runs at {ratio:.2f} times the speed of "
                f"{other.file.name} on the CPU"
            )
    return list(verdicts.values())


def _whole(kit: Path, entries: Sequence[Entry]) -> NpzFile:
    """The arrays on disk, once everything is known to have arrived unharmed."""
    try:
        for name, sha256 in (pair for entry in entries for pair in entry.sha256.items()):
            if sha256_of(kit / name) != sha256:
                raise ValueError(f"{name} does not match its hash")
        clips = (clip for entry in entries for part in entry.corpora.values() for clip in part)
        with np.load(kit / ARRAYS) as stored:
            for name in {n for c in clips for n in (c.samples, c.expected)}:
                stored[name]  # reading it checks its CRC
        return cast(NpzFile, np.load(kit / ARRAYS))
    except _DAMAGE as error:
        raise _damaged(kit, error) from error


def _damaged(kit: Path, error: Exception) -> InputError:
    return InputError(f"{kit} is not a whole kit: {first_line(error)}. Copy it again.")


def _check(kit: Path, entry: Entry, arrays: Mapping[str, Array], open_file: OpenFile) -> Verdict:
    model, precision = open_file(path := kit / entry.model)
    stored = WeakKeyDictionary[Clip, StoredClip]()

    def read(c: StoredClip) -> Clip:
        if (samples := arrays[c.samples]).dtype == np.int16:
            samples = samples / np.float32(PCM16_STEPS)
        stored[clip := Clip(c.name, samples, c.start, c.built_in, c.overlap, c.live)] = c
        return clip

    corpora = [
        Corpus(name, ClipsOnDisk([partial(read, c) for c in clips]))
        for name, clips in entry.corpora.items()
    ]
    gate = Gate(
        lambda clip: arrays[stored[clip].expected],
        stored_noise=lambda clip, index: stored[clip].noise.get(index, 0),
    )
    verdict = gate.check(path, model, precision, corpora)
    verdict.notes += entry.notes
    rules = {failure.rule for failure in verdict.failures}
    if precision == "fp32" and model.contract.state_can_diverge and rules == {"error"}:
        verdict.notes.append(
            "its cache may only have diverged, which takes the reference model to tell: verify "
            "the file outside the kit"
        )
    if "outputs" not in rules:
        _time(verdict, model, corpora[0].clips[0].samples)
    return verdict


def _time(verdict: Verdict, model: Model, speech: Array) -> None:
    seconds: list[float] = []

    def timed(inputs: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter()
        results = model.runner.run(inputs)
        seconds.append(time.perf_counter() - start)
        return results

    watched = replace(model, runner=FunctionRunner(model.runner.signature, timed))
    verdict.real_time_factor = real_time_factor(watched, speech)
    verdict.latency_ms = median(seconds) * 1000
