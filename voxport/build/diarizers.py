"""Which pipeline a model file calls for, and the options that go with each."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from voxport import exporters
from voxport.arguments import PathLike, Paths
from voxport.arrays import Array
from voxport.build.models import ModelChoice, choose
from voxport.converters import target_of
from voxport.errors import InputError
from voxport.io.profiles import read_profiles
from voxport.io.recording import Recording
from voxport.metadata.contract import Contract, Model
from voxport.pipelines.diarization.cascade import CASCADE, Cascade
from voxport.pipelines.diarization.clustering import ClusteringOptions
from voxport.pipelines.diarization.end_to_end import PostProcessing
from voxport.pipelines.diarization.naming import check_profiles
from voxport.pipelines.diarization.parts import DiarizationKind, DiarizationOptions
from voxport.pipelines.streaming import StreamingPipeline
from voxport.spans import Turn
from voxport.tasks.enrolment import embedding_of
from voxport.tasks.vad import Vad
from voxport.threads import usable_cores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiarizerPlan:
    """Makes a pipeline for each recording. It is small enough to send to a worker."""

    kind: DiarizationKind
    model: ModelChoice
    embedding: ModelChoice | None
    options: DiarizationOptions

    def __call__(self) -> StreamingPipeline[Turn]:
        model = self.model.open()
        embedder = self.embedding.open().embedder() if self.embedding else None
        if self.kind == CASCADE and embedder:
            return Cascade(model.vad_pipeline, embedder, self.options.clustering)
        return model.diarizer(embedder, self.options)

    def warn_if_not_streaming(self) -> None:
        if not self.kind.streams:
            log.warning(
                "The %s pipeline gives its turns only when the audio ends; %s gives them sooner.",
                self.kind.name,
                exporters.DEFAULT_STREAMING,
            )


def plan(
    model: PathLike | None,
    build_dir: PathLike,
    threads: int,
    npu_core: str = "auto",
    *,
    pipeline: str = "auto",
    embedding: PathLike | None = None,
    recipe: PathLike | None = None,
    profiles: Paths | Mapping[str, Array] = None,
    num_speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    threshold: float | None = None,
    latency: str | None = None,
    postprocessing: PathLike | None = None,
) -> DiarizerPlan:
    given = {name for name, value in locals().items() if value is not None}
    if pipeline.lower() not in ("auto", "cascade"):
        raise InputError(f"`pipeline` takes auto or cascade, not {pipeline!r}.")
    is_cascade = pipeline.lower() == "cascade"
    clustering = ClusteringOptions.from_options(num_speakers, min_speakers, max_speakers, threshold)
    settings = PostProcessing.read(Path(postprocessing)) if postprocessing else PostProcessing()
    model = model or (exporters.DEFAULT_VAD if is_cascade else exporters.DEFAULT_SEGMENTATION)
    # The NPU's core applies to whichever model runs there.
    on_npu = [name for name in (model, embedding) if name and target_of(Path(name)).on_npu]

    def chosen(name: PathLike) -> ModelChoice:
        core = npu_core if name in (on_npu or [model]) else "auto"
        known = exporters.RECIPES.get(str(name).lower())
        prefer = known.for_diarization if known and not is_cascade else ()
        return choose(
            name, build_dir, threads, core, sequence=is_cascade, prefer=prefer, recipe=recipe
        )

    contract = (first := chosen(model)).open().contract
    if (kind := CASCADE if is_cascade else contract.diarization) is None:
        hint = " With a detector, add `pipeline` cascade." * (contract.task == Vad.task)
        raise InputError(f"`model` takes a model that tells speakers apart.{hint}")
    if unused := given - {
        "model",
        "build_dir",
        "threads",
        "npu_core",
        "pipeline",
        "recipe",
        *kind.options,
    }:
        raise InputError(f"`{min(unused)}` does not apply to the {kind.name} pipeline.")
    if kind.shares_work and not on_npu:  # an NPU takes one call at a time
        first = replace(first, threads=1)
    second = chosen(embedding or exporters.DEFAULT_EMBEDDING) if kind.clusters else None
    second = second and replace(second, threads=first.threads)
    vectors = {}
    if needed := kind.enrols_with:
        vectors = read_profiles(
            profiles, lambda r: _enrolled(r, chosen(embedding or needed).open(), needed, contract)
        )
        if not vectors:
            raise InputError(
                f"{kind.name} takes `profiles`: an embedding or a recording of each speaker."
            )
    elif second and profiles is not None:
        vectors = read_profiles(profiles, partial(embedding_of, model=second.open()))
        check_profiles(vectors, second.open().embedder().output_size())
    lists = {name: vector.tolist() for name, vector in vectors.items()}
    workers = (threads or usable_cores()) if first.threads == 1 else 1
    options = DiarizationOptions(clustering, lists, latency, settings, workers)
    return DiarizerPlan(kind, first, second, options)


def _enrolled(recording: Recording, model: Model, needed: str, diarizer: Contract) -> Array:
    rate, found = diarizer.sample_rate, model.contract
    if (found.name, found.sample_rate) != (needed, rate):
        raise InputError(
            f"this {diarizer.name} needs profiles from the {rate} Hz {needed} model it was "
            f"trained with, and `embedding` is {found.name} at {found.sample_rate} Hz."
        )
    return embedding_of(recording, model)
