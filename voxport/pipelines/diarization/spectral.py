"""Spectral clustering that tunes itself by the normalised maximum eigengap, as NeMo's does."""

from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.diarization.agglomeration import unit_length

MOST_SPEAKERS = 8  # unless the user allows more
_MAX_POINTS = 2000  # the eigenvectors take the cube of this
_SEARCH_POINTS, _SEARCH_STEPS, _MAX_NEIGHBOURS = 512, 30, 0.25
# With fewer neighbours than this, a graph falls into many parts even for one speaker.
_RELIABLE_NEIGHBOURS = 12
_FEW_POINTS, _TOO_FEW_TO_PRUNE = 80, 6
_DECOYS, _DECOY_POINTS, _DECOY_SPREAD, _DECOY_TRIALS = 3, 10, 50, 5
_KMEANS_STARTS, _KMEANS_STEPS = 5, 30


def cluster(
    scales: Sequence[Array], nearest: Sequence[Array], fewest: int, most: int
) -> tuple[Array, int]:
    """A label for each embedding of the last scale, and how many speakers there seem to be, which
    may be over `most`. `nearest` gives, for each scale, its embedding for each of the last's."""
    units = [unit_length(embeddings) for embeddings in scales]
    count = len(scales[-1])
    if count <= 1 or most == 1:
        return np.zeros(count, int), 1
    sample = slice(None, None, -(-count // _MAX_POINTS))
    sampled = [unit[rows[sample]] for unit, rows in zip(units, nearest, strict=True)]
    affinity = np.asarray(sum(map(_affinity, sampled)))
    speakers, neighbours = _search(affinity, most, _MAX_NEIGHBOURS, _SEARCH_STEPS)
    if count <= _FEW_POINTS:
        speakers = _count_beside_decoys(scales[-1])
    graph = _pruned(affinity, neighbours) if count > _TOO_FEW_TO_PRUNE else affinity
    vectors = np.linalg.eigh(_laplacian(graph))[1]
    labels = _kmeans(vectors[:, : min(max(speakers, fewest), most, len(vectors))])
    if len(labels) == count:
        return labels, speakers
    # In a long recording, the rest go to the speaker whose sample is most similar.
    members = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    centres = [members.T @ points for points in sampled]
    similarity = sum(
        (unit @ (c / np.linalg.norm(c, axis=1, keepdims=True)).T)[rows]
        for unit, c, rows in zip(units, centres, nearest, strict=True)
    )
    spread: Array = np.argmax(similarity, axis=1)
    return spread, speakers


def _affinity(units: Array) -> Array:
    cosines = units @ units.T
    scaled: Array = (cosines - cosines.min()) / (np.ptp(cosines) or 1)
    return scaled


def _pruned(affinity: Array, neighbours: int) -> Array:
    """Each point linked to its closest, itself among them."""
    closest = np.argsort(-affinity, axis=1, kind="stable")[:, :neighbours]
    links = np.zeros_like(affinity, np.float32)
    np.put_along_axis(links, closest, 0.5, axis=1)
    return links + links.T


def _laplacian(graph: Array) -> Array:
    laplacian: Array = np.diag(graph.sum(axis=1)) - graph
    return laplacian


def _search(affinity: Array, most: int, max_share: float, steps: int) -> tuple[int, int]:
    """The speakers and the neighbours at which the eigengap is widest for its neighbours."""
    stride = max(len(affinity) // _SEARCH_POINTS, 1)
    affinity = affinity[::stride, ::stride]
    top = max(int(len(affinity) * max_share), 2)
    choices, counts, costs = np.linspace(1, top, min(top, steps)).astype(int).tolist(), [], []
    for neighbours in choices:
        values = np.linalg.eigvalsh(_laplacian(_pruned(affinity, neighbours)))
        # Among the first gaps alone, more speakers than `most` would look like a single one.
        possible = len(values) // neighbours if neighbours >= _RELIABLE_NEIGHBOURS else 0
        gaps = np.diff(values)[: max(most, possible)]
        counts.append(int(gaps.argmax()) + 1)
        costs.append(neighbours / (gaps.max() / (values.max() + 1e-10) + 1e-10))
    best = int(np.argmin(costs))
    if not _is_connected(_pruned(affinity, choices[best])):
        # NeMo then takes the choice after the first one that leaves no island.
        whole = (at for at, n in enumerate(choices) if _is_connected(_pruned(affinity, n)))
        best = min(next(whole, len(choices)) + 1, len(choices) - 1)
    return counts[best], choices[best] * stride


def _is_connected(graph: Array) -> bool:
    reached = np.arange(len(graph)) == 0
    while (grown := reached | graph[reached].any(axis=0)).sum() > reached.sum():
        reached = grown
    return bool(reached.all())


def _count_beside_decoys(embeddings: Array) -> int:
    """The number of speakers among few points, whose eigengaps are wide everywhere. Beside made-up
    speakers, only real ones stand out."""
    counts = []
    for random in map(np.random.default_rng, range(_DECOY_TRIALS)):
        noise = random.normal(size=(_DECOYS, _DECOY_POINTS, embeddings.shape[1]))
        peaks = np.abs(noise).max(axis=2, keepdims=True)
        noise *= _DECOY_SPREAD * embeddings.std(axis=0, ddof=1) / peaks
        decoys = random.normal(size=noise[:, :1].shape) + noise
        units = unit_length(np.concatenate([*decoys, embeddings]))
        counts.append(_search(_affinity(units), len(embeddings), 0.15, 10)[0])
    return max(int(np.bincount(counts).argmax()) - _DECOYS, 1)


def _kmeans(points: Array) -> Array:
    """As many clusters as there are dimensions: the tightest of a few seeded k-means++ starts."""

    def distances(centres: Sequence[Array]) -> Array:
        squares: Array = np.square(points[:, None] - np.array(centres)).sum(axis=2, dtype=float)
        return squares

    outcomes = []
    for random in map(np.random.default_rng, range(_KMEANS_STARTS)):
        centres = [random.choice(points)]
        while len(centres) < points.shape[1]:
            far = distances(centres).min(axis=1) + 1e-20
            centres.append(random.choice(points, p=far / far.sum()))
        for _ in range(_KMEANS_STEPS):
            labels = np.unique(distances(centres).argmin(axis=1), return_inverse=True)[1]
            centres = [points[labels == label].mean(axis=0) for label in range(labels.max() + 1)]
        outcomes.append((distances(centres).min(axis=1).sum(), labels))
    return min(outcomes, key=lambda outcome: outcome[0])[1]
