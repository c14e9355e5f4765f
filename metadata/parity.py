"""Parity figures, the limits that they are held to, and the ways in which a file can fail."""

from typing import Literal

from msgspec import Struct

type Precision = Literal["fp32", "fp16", "bf16", "int8"]
type Rule = Literal[
    "error", "flips", "outputs", "accuracy", "metadata", "consumer", "file", "weights"
]

MAX_FLIPS, MAX_CLEAR_FLIPS, MAX_MEAN_ERROR = 0.01, 0.002, 0.02
# For a model that voxport does not know, and whose decisions it therefore cannot count.
MAX_RELATIVE_ERROR: dict[Precision, float] = {
    "fp32": 1e-4,
    "fp16": 0.01,
    "bf16": 0.02,
    "int8": 0.05,
}
PARITY_COLUMNS = ("max error", "min cosine", "flips", "clear flips")


class Limits(Struct, frozen=True, kw_only=True):
    """None sets no limit. Flips are shares of all frames."""

    max_error: float | None = None
    mean_error: float | None = None
    flips: float | None = None
    clear_flips: float | None = None


REDUCED_PRECISION = Limits(mean_error=MAX_MEAN_ERROR, flips=MAX_FLIPS, clear_flips=MAX_CLEAR_FLIPS)


class Failure(Struct, frozen=True):
    """A rule that a file breaks. The `text` is the end of a sentence about the file."""

    rule: Rule
    text: str
    corpus: str = ""


class Parity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file against its reference on one corpus. Shares are of all frames, from 0 to 1.

    An embedding model decides nothing: it has `min_cosine`, each embedding counts as a frame, and
    its error is 1 less its cosine.
    """

    corpus: str
    frames: int
    max_error: float
    mean_error: float
    flips: float
    clear_flips: float
    speech_lost: float
    speech_gained: float
    worst_file: str
    worst_time: float
    min_cosine: float | None = None
    # The most flips at any of the usual thresholds, for a task that has one.
    flips_at_any_threshold: float | None = None
    positive_decisions: int | None = None  # of the reference
    unstable_windows: int = 0  # over the fp32 limit, but where the reference itself is unstable

    def cells(self) -> tuple[str, str, str, str]:
        """For a table with `PARITY_COLUMNS`. A figure that does not apply is blank."""
        if self.min_cosine is not None:
            return "", f"{self.min_cosine:.6f}", "", ""
        return f"{self.max_error:.1e}", "", percent(self.flips), percent(self.clear_flips)


class Finding(Struct, frozen=True):
    """One node to blame. Its damage is the mean error that it causes when all else is exact."""

    node: str
    operator: str
    cause: str
    damage: float


def percent(share: float) -> str:
    return "0" if not share else f"{share:.2%}" if share >= 1e-4 else "<0.01%"
