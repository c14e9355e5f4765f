"""A speaker embedding for each recording."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.batch.corpus_run import CorpusRun, Outcome
from voxport.batch.workers import threads_for
from voxport.build.models import ModelChoice, choose
from voxport.errors import InputError
from voxport.exporters import DEFAULT_EMBEDDING
from voxport.io.finding import Audio, find, is_one
from voxport.io.recording import Recording
from voxport.tasks.embedding import Embedding
from voxport.tasks.enrolment import embedding_of


@dataclass(frozen=True)
class _EmbeddingJob:
    model: ModelChoice

    def __call__(self, recording: Recording) -> Outcome:
        vector = embedding_of(recording, self.model.open())
        np.save(content := io.BytesIO(), vector)
        return Outcome(vector.tolist(), content.getvalue())


def embed(
    audio: Audio,
    *,
    model: PathLike = DEFAULT_EMBEDDING,
    recipe: PathLike | None = None,
    channel: int | None = None,
    sample_rate: int = 16_000,
    out_dir: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    npu_core: str = "auto",
    build_dir: PathLike = "build",
) -> Array | Any:
    """The embedding of one file or array; for a corpus, a dict of them by name. With `out_dir`,
    each is also written there as NAME.npy, which `diarize` takes as a profile."""
    recordings = find(audio, channel, sample_rate)
    choice = choose(model, build_dir, threads_for(threads, recordings), npu_core, recipe=recipe)
    if (contract := choice.open().contract).task != Embedding.task:
        raise InputError(f"`model` takes an embedding model, not {contract.name}.")
    job = _EmbeddingJob(choice)
    batch = CorpusRun(Path(out_dir) if out_dir else None, ".npy", job, jobs, scheduler)
    found = {name: np.array(row, np.float32) for name, row in batch.run(job, recordings)}
    batch.raise_failures(found)
    return found[recordings[0].name] if is_one(audio) else found
