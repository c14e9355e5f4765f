"""Giving the speakers of a recording the names of people whose profiles are known."""

from collections.abc import Mapping, Sequence

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.pipelines.diarization.agglomeration import Groups, unit_length

# docs/diarization.md says how often this names a stranger, and how often it misses someone.
MIN_SIMILARITY = 0.55


def check_profiles(profiles: Mapping[str, Array], size: int) -> None:
    for name, profile in profiles.items():
        if profile.shape != (size,) or not 0 < np.abs(profile).max() < np.inf:
            raise InputError(
                f"the profile of {name} must be {size} finite numbers, not all zero, as the "
                f"embedding model gives them. It has the shape {list(profile.shape)}."
            )


def known_names(speakers: Groups, profiles: Mapping[str, Sequence[float]]) -> dict[int, str]:
    """The closest pairs are matched first, and each name goes to one speaker at most."""
    names: dict[int, str] = {}
    if profiles:
        similarity = speakers.corrected() @ unit_length(np.array([*profiles.values()])).T
        while similarity.max() >= MIN_SIMILARITY:
            speaker, profile = np.unravel_index(similarity.argmax(), similarity.shape)
            names[int(speaker)] = [*profiles][profile]
            similarity[speaker] = similarity[:, profile] = -1
    return names
