"""Why a file is, or would be, unfaithful."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from voxport.converters.passes import fp16_sensitivity, int8_sensitivity
from voxport.converters.passes.branches import Feeds, without_branches
from voxport.errors import InputError
from voxport.io.examples import read_examples
from voxport.metadata import onnx_file
from voxport.metadata.contract import Model
from voxport.metadata.parity import Finding
from voxport.runtime.runner import OnnxRunner
from voxport.verify import calibration, corpus, error_meters
from voxport.verify.corpus import Corpus
from voxport.verify.verdict import Verdict

_OWN_SECONDS = 60
_MAX_FEEDS = 300


class Subject:
    """A graph, real inputs for it, and a way to tell how far a changed graph is from another."""

    def __init__(
        self, path: Path, feeds: Feeds, speech: tuple[Model, Corpus] | None = None
    ) -> None:
        self._feeds, self._speech = feeds[:: -(-len(feeds) // _MAX_FEEDS)], speech
        self.graph = without_branches(onnx_file.load(path), feeds[0])

    @staticmethod
    def on_speech(path: Path, model: Model, recorded: Sequence[Corpus]) -> Subject:
        own, _ = corpus.split(recorded, model.contract.sample_rate, _OWN_SECONDS)
        speech = Corpus("explanation", [*corpus.quick(model.contract).clips, *own.clips])
        return Subject(path, calibration.feeds(model, speech.clips), (model, speech))

    def meter(self, exact: onnx.ModelProto) -> Callable[[onnx.ModelProto], float]:
        runner = OnnxRunner(exact.SerializeToString())
        if self._speech is None:
            return error_meters.tensor_meter(runner, self._feeds)
        model, speech = self._speech
        return error_meters.error_meter(replace(model, runner=runner), speech)

    def int8_findings(self) -> list[Finding]:
        return int8_sensitivity.findings(self.graph, self._feeds[0], self.meter)

    def in_fp16(self) -> tuple[onnx.ModelProto, list[Finding]]:
        simulation = fp16_sensitivity.Simulation(self.graph, self._feeds)
        return simulation.rounded(), simulation.findings(self.meter(self.graph))


def unknown_model(path: Path, inputs: Path, *, simulate: bool) -> Verdict:
    """There is no reference, so the file is compared with itself."""
    runner = OnnxRunner(path)
    subject = Subject(path, read_examples(inputs, runner.signature.inputs))
    if simulate:
        rounded, findings = subject.in_fp16()
        verdict = error_meters.check_tensors(path, "fp16", subject.meter(subject.graph)(rounded))
        verdict.notes.append(f"simulated in fp16, against its own fp32 run on {inputs.name}")
    else:
        findings = subject.int8_findings()
        if not findings:
            raise InputError(f"{path} has no int8 layer to explain. Try `simulate` fp16.")
        estimate = sum(finding.damage**2 for finding in findings) ** 0.5
        verdict = error_meters.check_tensors(path, "int8", estimate)
        verdict.notes.append(
            f"estimated from its layers on {inputs.name}, with no reference to run"
        )
    verdict.findings = findings
    return verdict
