"""The reference that a file is checked against. It is loaded only if its outputs are not cached."""

import dataclasses
import io
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.build import checkpoints
from voxport.build.opening import selects_sample_rate
from voxport.cache_entries import read_entry, write_entry
from voxport.converters import target_of
from voxport.converters.onnxruntime import ONNX
from voxport.errors import InputError
from voxport.exporters import sources
from voxport.exporters.onnx_reference import onnx_recipe, torch_free
from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.extras import MissingExtraError, export_tools
from voxport.metadata.contract import Contract, Model
from voxport.metadata.manifest import Credit, Source
from voxport.metadata.model_file import REFERENCE_KEY, SOURCE_KEY, ModelFile
from voxport.storage import (
    MAX_MODEL_BYTES,
    cache_dir,
    code_fingerprint,
    fingerprint,
    require_file,
    sha256_of,
)
from voxport.verify import weights
from voxport.verify.corpus import Clip, Corpus, brief, for_gate
from voxport.verify.gate import Gate
from voxport.verify.spool import Spool

log = logging.getLogger(__name__)


class UnknownWeightsError(InputError):
    """The weights that a file was exported from cannot be found."""


class Reference:
    def __init__(self, recipe: Recipe, source: Source, path: Path | None = None) -> None:
        self.tools = recipe.tools()
        self.recipe, self.source, self._path = recipe, source, path
        self._outputs: dict[str, Callable[[], Array]] = {}
        self._at_rates: dict[int, Reference] = {}

    @property
    def is_stock(self) -> bool:
        return self.source.sha256 == self.recipe.source.sha256

    @property
    def name(self) -> str:
        return (
            f"the stock {self.recipe.name}"
            if self.is_stock
            else f"the checkpoint {self.source.sha256[:8]}"
        )

    def require_source(self) -> Path:
        self._path = self._path or self._locate()
        return self._path

    @cached_property
    def model(self) -> ReferenceModel:
        path = self.require_source()
        log.info("Loading the reference %s from %s", self.recipe.name, path)
        return self.recipe.load_reference(path)

    @cached_property
    def contract(self) -> Contract:
        if self._cache is None:
            return self.model.contract
        if (content := read_entry(path := self._cache / "contract.json")) is None:
            write_entry(path, content := msgspec.json.encode(self.model.contract.metadata()))
        return self.recipe.contract.from_metadata(msgspec.json.decode(content))

    @property
    def gate(self) -> Gate:
        return Gate(self.expected, lambda: self.model)

    def build_gate_for(self, path: Path, file: ModelFile) -> Gate:
        """Upstream's Silero files hold a network for each rate, and select one by an input."""
        if not (self.contract.other_rates and selects_sample_rate(path, file)):
            return self.gate
        other_rates, notes = [], []
        for rate in {*self.contract.other_rates} - {self.contract.sample_rate}:
            try:
                other_rates.append((self.at_rate(rate).contract, self.at_rate(rate).expected))
            except InputError as error:
                notes.append(f"not checked at {rate} Hz: {error}")
        return dataclasses.replace(self.gate, other_rates=other_rates, notes=notes)

    def as_model(self) -> Model:
        return Model(self.model, self.contract, self.model.sequence, self.model.windows)

    def for_npu(self) -> Reference:
        """The same model, fed as an NPU's file is."""
        if (contract := self.contract.for_npu()) == self.contract:
            return self
        other = copy(self)
        other.contract, other._outputs = contract, {}
        return other

    def at_rate(self, rate: int) -> Reference:
        """The network that the same weights hold for one of the contract's `other_rates`."""
        if rate not in self._at_rates:
            self._at_rates[rate] = self._for_rate(rate)
        return self._at_rates[rate]

    def _for_rate(self, rate: int) -> Reference:
        def load(_: Path) -> ReferenceModel:
            if self.model.at_rate is None:
                raise InputError(
                    f"voxport reads the {rate} Hz network only from the stock weights, not from "
                    f"{self.name}."
                )
            return self.model.at_rate(rate)

        other = Reference(dataclasses.replace(self.recipe, load=load), self.source, self._path)
        other._cache = self._cache and self._cache / str(rate)
        return other

    def corpora(self, model: Model, own: Sequence[Corpus]) -> list[Corpus]:
        """What the gate runs `model` on."""
        # A model that is not loaded yet has its outputs in the cache, on the whole corpus.
        is_stored = self._cache is None and self.model.stored_outputs
        return brief(model.contract) if is_stored else for_gate(model, own)

    def marks(self) -> dict[str, str]:
        """The metadata by which a derived file finds this reference, beyond its parent's."""
        return {}

    def notes(self) -> list[str]:
        return []

    def differs_in_weights(self, path: Path, file: ModelFile) -> bool:
        if SOURCE_KEY in file.metadata:
            return file.metadata[SOURCE_KEY] != self.source.sha256
        return self._is_absent_from(path)

    def _is_absent_from(self, path: Path) -> bool:
        from voxport.metadata import onnx_file

        if target_of(path) is not ONNX:
            return False
        samples = self._cached(
            "weights", lambda: weights.samples_of(self.model.parameters), keep=True
        )
        return weights.are_absent(samples, onnx_file.load(path))

    def expected(self, clip: Clip) -> Array:
        def run() -> Array:
            if self.model.stored_outputs:
                return self.model.stored_outputs[clip.name].astype(np.float32)
            if self.model.whole and clip.samples.ndim == 1:
                return self.model.whole(clip.samples)
            return self.as_model().outputs(clip.samples, overlap=clip.overlap)

        key = fingerprint(clip.samples.tobytes(), clip.samples.shape, clip.overlap)
        return self._cached(key, run, keep=clip.built_in)  # nothing of the user's recordings stays

    def _cached(self, key: str, make: Callable[[], Array], *, keep: bool) -> Array:
        path = self._cache / f"{key}.npy" if self._cache and keep else None
        if key not in self._outputs:
            content = read_entry(path) if path else None
            array: Array = np.load(io.BytesIO(content)) if content else make()
            if path and not content:
                np.save(stream := io.BytesIO(), array)
                write_entry(path, stream.getvalue())
            self._outputs[key] = (lambda: array) if keep else self._spool.append(array)
        return self._outputs[key]()

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    @cached_property
    def _cache(self) -> Path | None:
        if self.recipe.fingerprint():
            return None
        versions = [self.tools[name] for name in ("torch", "pyannote.audio", *self.recipe.packages)]
        key = fingerprint(self.recipe.name, self.source.sha256, code_fingerprint(), versions)
        return cache_dir("references") / key

    def _locate(self) -> Path:
        if self.is_stock:
            return self.recipe.source.locate()
        source = self.source
        if source.hub_id:
            places = [sources.from_hub(source.hub_id, source.revision, self.recipe.hub_file)[1]]
        else:
            places = checkpoints.places_of(source)
        for path in places:
            with suppress(InputError):  # a file that goes with the weights is missing
                if path.exists() and self.recipe.digest(path) == source.sha256:
                    return path
        known = f"{places[0]} has moved or changed since" if places else "is not known here after"
        raise UnknownWeightsError(
            f"the checkpoint {known} the export. Pass the one with sha256 {source.sha256} as "
            "`checkpoint`."
        )


class FileReference(Reference):
    """An ONNX file that stands for the model."""

    def __init__(self, path: Path, contract: Contract) -> None:
        recipe = onnx_recipe(path, contract)
        super().__init__(recipe, recipe.source.record(), path)
        self.path = path

    @property
    def name(self) -> str:
        return str(self.path)

    def _for_rate(self, rate: int) -> Reference:
        """Upstream's file may take several rates."""
        stated = ONNX.describe(self.path).metadata.get("sample_rate", str(rate))
        if stated != str(rate):
            raise InputError(f"{self.path} takes {stated} Hz, so it is no reference at {rate} Hz.")
        return FileReference(self.path, self.contract.at_rate(rate))

    def corpora(self, model: Model, own: Sequence[Corpus]) -> list[Corpus]:
        """Other batch sizes and lengths are tried only if both files take them."""
        both = (for_gate(each, own) for each in (model, self.as_model()))
        return min(both, key=lambda corpora: len(corpora[0].clips))

    def marks(self) -> dict[str, str]:
        return {REFERENCE_KEY: self.source.sha256}

    def notes(self) -> list[str]:
        return [f"compared with {self.path.name}, not with a PyTorch reference"]

    def differs_in_weights(self, path: Path, file: ModelFile) -> bool:
        hashes = [each.metadata.get(SOURCE_KEY) for each in (file, ONNX.describe(self.path))]
        return hashes[0] != hashes[1] if all(hashes) else self._is_absent_from(path)


def for_export(recipe: Recipe, checkpoint: PathLike | None) -> Reference:
    """As `from_checkpoint`. Where an extra is missing, some stock weights do without it."""
    try:
        return from_checkpoint(recipe, checkpoint)
    except MissingExtraError:
        is_stock = checkpoint is None or (
            Path(checkpoint).is_file() and sha256_of(Path(checkpoint)) == recipe.source.sha256
        )
        if not (recipe.without_torch and is_stock):
            raise
        return from_checkpoint(torch_free(recipe), checkpoint)


def from_checkpoint(recipe: Recipe, checkpoint: PathLike | None) -> Reference:
    """The reference for a local file, a hub id or, with neither, the pinned source."""
    if checkpoint is None:
        return Reference(recipe, recipe.source.record(), recipe.source.local_copy())
    path = Path(checkpoint)
    if path.is_dir():
        path = recipe.checkpoint_files(path)[0]
    hub_id = sources.hub_id_in(str(checkpoint)) if recipe.hub_file and not path.exists() else None
    if hub_id:
        export_tools()
        source, path = sources.from_hub(*hub_id, recipe.hub_file)
    else:
        if not path.is_dir():
            require_file(path, "checkpoint", MAX_MODEL_BYTES)
        source = Source(sha256=recipe.digest(path), credit=Credit())
        checkpoints.remember(source.sha256, path)
    if source.sha256 == recipe.source.sha256:
        source = recipe.source.record()
        recipe.source.keep(recipe.checkpoint_files(path))
    credit = recipe.known_checkpoints.get(source.sha256, source.credit)
    return Reference(recipe, replace(source, credit=credit), path)
