"""What goes into a conversion, and how its result is checked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from msgspec import structs

from voxport.arrays import Array
from voxport.metadata.contract import Contract, Model
from voxport.metadata.parity import Precision
from voxport.runtime.runner import OnnxRunner, Runner
from voxport.verify import calibration, corpus, error_meters
from voxport.verify.gate import Gate
from voxport.verify.verdict import Verdict

_MAX_CALIBRATION_FEEDS = 200
type Calibration = tuple[Sequence[Sequence[Array]], Callable[[onnx.ModelProto], float]]


@dataclass
class ConversionSource(ABC):
    graph: onnx.ModelProto
    metadata: dict[str, str]
    notes: list[str] = field(default_factory=list, kw_only=True)

    @abstractmethod
    def check(self, file: Path, runner: Runner, precision: Precision) -> Verdict: ...

    @abstractmethod
    def calibration(self) -> Sequence[Sequence[Array]]:
        """Real inputs to quantize on."""

    @abstractmethod
    def error_meter(self) -> Callable[[onnx.ModelProto], float]: ...

    def varied_calibration(self, weights: int) -> Calibration:
        """More inputs, and a meter on the like, for a target that is quick to compile."""
        return self.calibration(), self.error_meter()

    def exact(self) -> OnnxRunner:
        return OnnxRunner(self.graph.SerializeToString())


@dataclass
class SpeechSource(ConversionSource):
    """A model that we know, checked by its decisions on speech."""

    contract: Contract
    speech: corpus.Corpus
    own: Sequence[corpus.Corpus]
    gate: Gate
    sequence: bool

    def check(self, file: Path, runner: Runner, precision: Precision) -> Verdict:
        model = Model(runner, self.contract, self.sequence)
        corpora = [self.speech, *self.own, corpus.non_speech(self.contract)]
        verdict = self.gate.check(file, model, precision, corpora)
        if precision == "fp32" and verdict.failures and not any(p.flips for p in verdict.parity):
            self._add_rounding_cause(verdict)
        return verdict

    def _add_rounding_cause(self, verdict: Verdict) -> None:
        """Say whether the source graph or the target's runtime exceeds the fp32 limit."""
        source = Model(self.exact(), self.contract, self.sequence)
        if (failure := verdict.failures[0]).rule == "error":
            error = self.gate.measure(source, self.speech).max_error
            cause = f". In onnxruntime the source graph is off by {error:.2g}"
            if error < (self.contract.limits("fp32").max_error or 0):
                cause += (
                    ", so the two runtimes round it differently. A graph from `voxport export` "
                    "loses fewer digits on quiet speech"
                )
            verdict.failures[0] = structs.replace(failure, text=failure.text + cause)

    def calibration(self) -> Sequence[Sequence[Array]]:
        feeds = calibration.feeds(
            Model(self.exact(), self.contract, self.sequence), self._selection().clips
        )
        return feeds[:: -(-len(feeds) // _MAX_CALIBRATION_FEEDS)]

    def error_meter(self) -> Callable[[onnx.ModelProto], float]:
        return error_meters.error_meter(
            Model(self.exact(), self.contract, self.sequence), self._selection()
        )

    def varied_calibration(self, weights: int) -> Calibration:
        exact = Model(self.exact(), self.contract, self.sequence)
        return calibration.prepare(exact, self._selection(), weights)

    def _selection(self) -> corpus.Corpus:
        return corpus.for_calibration(self.contract, self.own)


@dataclass
class TensorSource(ConversionSource):
    """Any other model, checked by how far its outputs move."""

    feeds: Sequence[Sequence[Array]]
    is_real: bool  # agreement on random inputs says little about speech

    def check(self, file: Path, runner: Runner, precision: Precision) -> Verdict:
        error = error_meters.relative_error(runner, self.exact(), self.feeds)
        verdict = error_meters.check_tensors(file, precision, error)
        verdict.checked = self.is_real
        return verdict

    def calibration(self) -> Sequence[Sequence[Array]]:
        return self.feeds[:_MAX_CALIBRATION_FEEDS]

    def error_meter(self) -> Callable[[onnx.ModelProto], float]:
        return error_meters.tensor_meter(self.exact(), self.calibration())
