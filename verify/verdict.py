"""What is known about one file."""

from pathlib import Path

from msgspec import Struct

from voxport.errors import GateError
from voxport.metadata.manifest import Compilation
from voxport.metadata.parity import Failure, Finding, Parity, Precision, Rule


class Accuracy(Struct, frozen=True):
    """An error rate against the user's labels, as a share."""

    measure: str
    recordings: int
    original: float
    file: float


class Verdict(Struct, kw_only=True):
    """What is known about one file. It has passed when there are no `failures`."""

    file: Path
    precision: Precision
    parity: list[Parity] = []
    accuracy: list[Accuracy] = []
    failures: list[Failure] = []
    notes: list[str] = []
    findings: list[Finding] = []
    recorded: bool = False  # the figures come from the manifest, not from this run
    relative_error: float | None = None  # in place of `parity`, for a model we do not know
    checked: bool = True  # False where it was compared only on random inputs
    latency_ms: float | None = None  # this and the real-time factor are measured in a kit
    real_time_factor: float | None = None
    compilation: Compilation | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def problems(self) -> list[str]:
        return [failure.text for failure in self.failures]

    @property
    def has_other_weights(self) -> bool:
        """Then nothing is known about whether the file is right."""
        return any(failure.rule == "weights" for failure in self.failures)

    def fail(self, rule: Rule, text: str, corpus: str = "") -> None:
        self.failures.append(Failure(rule, text, corpus))

    def error(self, how: str = "") -> GateError:
        return GateError(f"{self.file} {how}{self.problems[0]}. It was not written.")
