"""A model's output folder. Each file that its manifest lists is whole and right, at any moment."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from msgspec.structs import replace

from voxport.build import checkpoints
from voxport.converters import is_model_file, target_of
from voxport.converters.onnxruntime import ONNX
from voxport.errors import InputError, VoxportError
from voxport.metadata import card, manifest
from voxport.metadata.manifest import SEQUENCE, SINGLE, Companion, FileRecord, Manifest
from voxport.metadata.parity import Parity
from voxport.storage import atomic_write, cache_dir, fingerprint, prepare_output, sha256_of, staged
from voxport.verify.corpus import BUILT_IN_NAMES
from voxport.verify.verdict import Verdict

_CARD, LICENCE = "README.md", "LICENSE"


class CheckedFile(NamedTuple):
    """A file that has passed its gate and is ready to be written."""

    content: bytes
    verdict: Verdict
    fingerprint: str
    layers: Mapping[str, str] = {}
    reference: str = ""
    companions: Mapping[str, bytes] = {}  # by name, in the same folder

    def record(self, made_from: str) -> FileRecord:
        return FileRecord(
            sha256=hashlib.sha256(self.content).hexdigest(),
            size=len(self.content),
            precision=self.verdict.precision,
            fingerprint=self.fingerprint,
            parity=self.verdict.parity,
            made_from=made_from,
            reference=self.reference,
            layers=dict(self.layers),
            compilation=self.verdict.compilation,
            companions={
                name: Companion(hashlib.sha256(content).hexdigest(), len(content))
                for name, content in self.companions.items()
            },
        )

    def contents(self, name: str) -> dict[str, bytes]:
        """The file itself comes first, so that no companion is ever left without it."""
        return {name: self.content, **self.companions}


def built(out_dir: Path) -> dict[Path, Manifest]:
    """`out_dir` itself if it is a model's folder, or else each such folder inside it."""
    folders = [out_dir] if manifest.read(out_dir) else sorted(out_dir.glob("*/"))
    return {folder: found for folder in folders if (found := manifest.read(folder))}


def require_built(out_dir: Path) -> dict[Path, Manifest]:
    if not (found := built(out_dir)):
        raise InputError(f"{out_dir} holds no exported model. Run `voxport export all` first.")
    return found


def record_of(path: Path) -> FileRecord | None:
    """What the manifest beside a file says about it."""
    found = manifest.read(path.parent)
    return found.files.get(path.name) if found else None


def recorded_verdict(path: Path, record: FileRecord) -> Verdict:
    return Verdict(
        file=path,
        precision=record.precision,
        parity=record.parity,
        compilation=record.compilation,
        recorded=True,
    )


def up_to_date(path: Path, key: str) -> Verdict | None:
    """The recorded verdict, if `path` was made from the inputs in `key` and is unchanged."""
    record = record_of(path)
    if record is None or record.fingerprint != key:
        return None
    hashes = {path.with_name(name): c.sha256 for name, c in record.companions.items()}
    for file, sha256 in (hashes | {path: record.sha256}).items():
        if not (file.is_file() and sha256_of(file) == sha256):
            return None
    return recorded_verdict(path, record)


def onnx_files(listed: Manifest) -> dict[str, FileRecord]:
    """Those that `export` and `quantize` wrote, without the ones converted from them."""
    return {name: r for name, r in listed.files.items() if target_of(Path(name)) is ONNX}


def is_described(folder: Path) -> bool:
    return (folder / _CARD).is_file() and (folder / LICENCE).is_file()


def require_ours(folder: Path) -> None:
    """An export must not overwrite files that it did not write."""
    prepare_output(folder)
    if manifest.read(folder) is None:
        at_rates = (path.name for path in folder.glob("model.[0-9]*k.onnx"))
        for name in (SINGLE, SEQUENCE, *at_rates, _CARD, LICENCE, manifest.NAME):
            if (folder / name).exists():
                raise InputError(
                    f"{folder} already holds {name}, and nothing shows that voxport wrote it. "
                    "Move it away, or choose another `out_dir` or `name`."
                )


def require_no_stranger(path: Path) -> None:
    """A companion's name is not the user's choice, and a model.bin may well be a checkpoint."""
    if not (path.exists() or record_of(path)):
        for companion in filter(os.path.lexists, target_of(path).outputs(path)[1:]):
            raise InputError(
                f"{companion} exists already, and {path.name} would replace it. Move it away, or "
                "choose another `out_model`."
            )


def put_export(folder: Path, header: Manifest, files: Mapping[str, CheckedFile]) -> None:
    """Replace the folder's exports. A derived file stays only if its parent's bytes do."""
    with _lock(folder):
        old = found.files if (found := manifest.read(folder)) else {}
        records = {name: checked.record("") for name, checked in files.items()}
        same = {n for n, record in records.items() if n in old and old[n].sha256 == record.sha256}
        while derived := {n for n, record in old.items() if record.made_from in same} - same:
            records |= {name: record for name, record in old.items() if name in derived}
            same |= derived
        _commit(folder, found, replace(header, files=records), files)


def put_derived(path: Path, checked: CheckedFile, parent: Path, parent_sha256: str) -> None:
    """Write a file, and list it in the manifest if it lands beside a parent that is listed."""
    folder = path.parent
    with _lock(folder):
        found = manifest.read(folder)
        beside = found and folder.resolve() == parent.parent.resolve()
        if not (found and beside and parent.name in found.files):
            if found and path.name in found.files:
                raise InputError(f"{path} belongs to another export. Choose another name.")
            with all_staged(folder, checked.contents(path.name)) as ready:
                for name, partial in ready.items():
                    partial.replace(folder / name)
        elif found.files[parent.name].sha256 != parent_sha256:
            raise VoxportError(f"{parent} no longer matches {manifest.NAME}. Export it again.")
        else:
            records = {**found.files, path.name: checked.record(parent.name)}
            if (
                path.name in found.files
                and found.files[path.name].sha256 != records[path.name].sha256
            ):
                records = {n: r for n, r in records.items() if r.made_from != path.name}
            _commit(folder, found, replace(found, files=records), {path.name: checked})


def _lock(folder: Path) -> FileLock:
    return FileLock(cache_dir("locks") / fingerprint(folder.resolve()))


def _publishable(listed: Manifest) -> Manifest:
    """Without a path of this machine, or the name of a user's recording."""
    if listed.source.path:
        checkpoints.remember(listed.source.sha256, Path(listed.source.path))

    def anonymous(parity: Parity) -> Parity:
        is_ours = parity.corpus.startswith(BUILT_IN_NAMES)
        return parity if is_ours else replace(parity, worst_file="a recording")

    files = {n: replace(r, parity=[*map(anonymous, r.parity)]) for n, r in listed.files.items()}
    return replace(listed, source=replace(listed.source, path=""), files=files)


@contextmanager
def all_staged(folder: Path, contents: Mapping[str, bytes]) -> Iterator[dict[str, Path]]:
    """Everything reaches the disk before anything is replaced, so a full disk loses nothing."""
    with ExitStack() as stack:
        yield {n: stack.enter_context(staged(folder / n, data)) for n, data in contents.items()}


def _read_if_present(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _commit(
    folder: Path, old: Manifest | None, new: Manifest, files: Mapping[str, CheckedFile]
) -> None:
    new = _publishable(new)
    untouched = {name: record for name, record in new.files.items() if name not in files}
    model_card = card.model_card(new, lambda name: target_of(Path(name)).runtime)
    contents = {
        **{n: data for name, file in files.items() for n, data in file.contents(name).items()},
        _CARD: card.merge_card(_read_if_present(folder / _CARD), model_card),
        LICENCE: card.merge_licence(_read_if_present(folder / LICENCE), old or new, new),
        manifest.NAME: manifest.as_json(new),
    }
    with all_staged(folder, contents) as ready:
        atomic_write(folder / manifest.NAME, manifest.as_json(replace(new, files=untouched)))
        for name in (old.files if old else {}).keys() - new.files.keys():
            if is_model_file(stale := folder / name):
                for file in reversed(target_of(stale).outputs(stale)):
                    file.unlink(missing_ok=True)
        for name, partial in ready.items():
            partial.replace(folder / name)
