"""One speaker embedding for a whole recording, as `embed` writes it and as a profile."""

from collections.abc import Iterable, Iterator

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io.recording import Recording
from voxport.io.samples import SILENT_PEAK
from voxport.metadata.contract import Model
from voxport.runtime.drivers import ChunkDriver
from voxport.tasks.embedding import Embedding
from voxport.threads import single_threaded_numpy

_SHORTEST_SECONDS = 0.5
_QUICK_SECONDS = 20  # a longer part falls out of the CPU's cache, and takes a quarter longer


def embedding_of(recording: Recording, model: Model) -> Array:
    """The model's own output, not normalised. For a long recording, the mean over its parts."""
    if not isinstance(contract := model.contract, Embedding):
        raise InputError(f"`embedding` takes an embedding model, not {contract.name}.")
    rate = contract.sample_rate
    shortest, longest = round(_SHORTEST_SECONDS * rate), contract.max_samples(model.runner)
    quick = min(_QUICK_SECONDS * rate, longest)
    total, samples = np.zeros(1), 0
    with single_threaded_numpy():
        for part in _parts(_audible(recording.blocks(rate), shortest), quick, longest):
            if (samples := samples + len(part)) >= shortest:
                total = total + len(part) * model.run_windows(part[None])[0].astype(float)
    if not samples:
        raise InputError(f"{recording} is silent, so it has no voice to embed.")
    if samples < shortest:
        raise InputError(
            f"{recording} is too short to embed: under {_SHORTEST_SECONDS} s of sound."
        )
    return (total / samples).astype(np.float32)


def _audible(blocks: Iterable[Array], size: int) -> Iterator[Array]:
    """Chunks of `size`, but for the silent ones. Digital silence, as on a muted line, lies so far
    below any speech on a log scale that it would dominate the features' mean."""
    chunks = ChunkDriver(size, size, lambda x: x if np.abs(x).max() > SILENT_PEAK else x[:0])
    for block in blocks:
        yield from filter(len, chunks.push(block))
    yield from filter(len, chunks.finish())


def _parts(chunks: Iterable[Array], size: int, longest: int) -> Iterator[Array]:
    """Parts of `size` samples, and at the end one or two equal ones of at most `longest`. So a
    short recording stays whole, and no part is a scrap."""
    held: list[Array] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk)
        while count > 2 * longest:
            part, *held = np.split(np.concatenate(held), [size])
            count -= size
            yield part
    if count:
        yield from np.array_split(np.concatenate(held), -(-count // longest))
