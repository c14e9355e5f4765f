"""Scoring RTTM files against a reference."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from voxport.arguments import PathLike
from voxport.errors import InputError
from voxport.io.labels import files_of, read_rttm, read_uem
from voxport.spans import Segment, Turn
from voxport.verify import scoring
from voxport.verify.scoring import Score

log = logging.getLogger(__name__)
_NAMES_SHOWN = 5


class Scores(Struct, frozen=True):
    recordings: list[Score]
    total: Score


def score(
    reference: PathLike,
    hypothesis: PathLike | Mapping[str, Sequence[Segment | Turn]],
    *,
    collar: float = 0.0,
    uem: PathLike | None = None,
    skip_overlap: bool = False,
) -> Scores:
    """Scores an RTTM file or folder against another. `hypothesis` may also be `diarize`'s or
    `vad`'s result for a corpus. `collar` is the whole width ignored at a reference boundary."""
    if not 0 <= collar <= 60:
        raise InputError(f"`collar` takes 0 to 60 seconds, not {collar:g}.")
    truth = read_rttm(Path(reference))
    found = hypothesis if isinstance(hypothesis, Mapping) else read_rttm(Path(hypothesis))
    if not isinstance(hypothesis, Mapping):
        _require_apart(Path(reference), Path(hypothesis))
    regions = read_uem(Path(uem)) if uem else None
    names = sorted(truth if regions is None else regions)
    if not truth:
        raise InputError(f"{reference} holds no turns.")
    if regions is not None and not truth.keys() & regions.keys():
        raise InputError(f"{uem} names {_some(names)}, but the reference has {_some(truth)}.")
    if found and not found.keys() & set(names):
        raise InputError(
            f"the hypothesis is of {_some(found)}, but the reference of {_some(names)}."
        )
    for absent, consequence in (
        (truth.keys() - set(names), "Not in the UEM, so not scored"),
        (found.keys() - truth.keys() - set(names), "Not in the reference, so not scored"),
        (set(names) - found.keys(), "No turns in the hypothesis, so all speech is missed"),
        (set(names) - truth.keys(), "No turns in the reference, so any speech is a false alarm"),
    ):
        if absent:
            log.warning("%s: %s", consequence, _some(absent))
    scores = []
    for name in names:
        sides = truth.get(name, []), found.get(name, [])
        scored = regions[name] if regions else None
        scores.append(scoring.score_one(name, *sides, scored, collar, skip_overlap))
    return Scores(scores, scoring.total(scores))


def _require_apart(reference: Path, hypothesis: Path) -> None:
    """With one folder inside the other, its files would be scored against themselves."""
    for outer, inner in ((reference, hypothesis), (hypothesis, reference)):
        if inner.is_dir() and outer.resolve() in inner.resolve().parents:
            mine, theirs = ({f.resolve() for f in files_of(p, ".rttm")} for p in (outer, inner))
            if both := mine & theirs:
                raise InputError(
                    f"{min(both)} is in both {reference} and {hypothesis}. Move {inner} out of "
                    f"{outer}."
                )


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _NAMES_SHOWN} more" if len(ordered) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, ordered[:_NAMES_SHOWN])) + more or "nothing"
