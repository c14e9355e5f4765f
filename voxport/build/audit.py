"""The verdict on one file that already exists, ours or anyone's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from voxport.build import folder
from voxport.build.opening import (
    describe_file,
    open_model,
    sherpa_misreads,
    sherpa_unmet,
)
from voxport.build.reference import Reference
from voxport.build.references import References
from voxport.converters import target_of
from voxport.converters.onnxruntime import ONNX
from voxport.converters.passes.explain import Subject
from voxport.errors import InputError
from voxport.exporters import DEFAULTS
from voxport.io.examples import read_examples
from voxport.io.recording import Recording
from voxport.metadata import manifest
from voxport.metadata.contract import Contract, Model
from voxport.metadata.manifest import SINGLE
from voxport.metadata.model_file import ModelFile, is_sequence
from voxport.metadata.parity import Failure, Finding, Precision, percent
from voxport.runtime.runner import OnnxRunner
from voxport.storage import sha256_of
from voxport.verify import corpus, kit
from voxport.verify.accuracy import LabelledRecordings
from voxport.verify.error_meters import check_tensors, relative_error
from voxport.verify.metadata_rule import find_metadata_failures
from voxport.verify.report_data import ReportData
from voxport.verify.tensor_pairing import pair_tensors
from voxport.verify.timing import real_time_factor
from voxport.verify.verdict import Verdict

_OTHER_WEIGHTS = (
    "holds other weights than {}, so it cannot be checked against that. Name the checkpoint that "
    "it was made from as `checkpoint`, or an ONNX file of it as `against`"
)


@dataclass(frozen=True)
class Audit:
    audio: Sequence[Recording]
    labelled: LabelledRecordings
    build_dir: Path
    references: References
    threads: int
    for_sherpa: bool
    explain: bool
    simulate: bool
    illustrate: bool
    max_error: float | None
    max_flips: float | None
    max_der_increase: float | None

    def unmeasured(self, path: Path, npu_core: str) -> list[Verdict]:
        """A kit, or a file of which only the manifest can tell."""
        if self.simulate:
            raise InputError(f"`simulate` takes an fp32 ONNX file, not {path}.")
        has_limits = (self.max_error, self.max_flips, self.max_der_increase) != (None, None, None)
        if has_limits and path.is_dir():
            raise InputError(f"limits of your own do not apply to the kit {path}. Name its files.")

        def open_file(file: Path) -> tuple[Model, Precision]:
            core = npu_core if target_of(file).on_npu else "auto"
            return open_model(file, self.threads, core), describe_file(file).precision

        verdicts = kit.run(path, open_file) if path.is_dir() else [_from_manifest(path)]
        for verdict in verdicts:
            if self.audio:
                # Rows from earlier recordings would read as results on the new ones.
                verdict.parity = [p for p in verdict.parity if p.corpus in corpus.BUILT_IN_NAMES]
                verdict.notes.append(
                    "not run on your recordings; `convert` and `board-kit` take them"
                )
            if has_limits:
                self._apply_limits_to_record(verdict)
            if self.for_sherpa and verdict.file.is_file():
                self._check_consumer(verdict, describe_file(verdict.file))
        return verdicts

    def _apply_limits_to_record(self, verdict: Verdict) -> None:
        for parity in (p for p in verdict.parity if p.corpus != corpus.NON_SPEECH):
            if self.max_error is not None and parity.max_error > self.max_error:
                text = f"was off by up to {parity.max_error:.2g} (limit {self.max_error:g})"
                verdict.fail("error", f"{text} when it was converted", parity.corpus)
            if self.max_flips is not None and parity.flips > self.max_flips:
                text = f"flipped {percent(parity.flips)} (limit {self.max_flips * 100:g}%)"
                verdict.fail("flips", f"{text} when it was converted", parity.corpus)
        if self.max_der_increase is not None:
            verdict.notes.append("not held to the limit on the DER, since it does not run here")

    def measured(self, path: Path) -> tuple[Verdict, ReportData | None]:
        file, record = describe_file(path), folder.record_of(path)
        is_listed = record is not None and sha256_of(path) == record.sha256
        reference = self.references.of(path, file)
        precision = record.precision if record and is_listed else file.precision
        contract, sequence = reference.contract, is_sequence(file.signature, file.metadata)
        described = self._as_described(file, contract)
        model = subject = Model(
            target_of(path).open(path, self.threads, "auto"), described, sequence
        )
        own = corpus.recorded(self.audio, contract)
        findings: list[Finding] = []
        notes = reference.notes()
        if self.simulate:
            if precision != "fp32":
                raise InputError(f"`simulate` takes an fp32 file, and {path} is {precision}.")
            rounded, findings = Subject.on_speech(path, model, own).in_fp16()
            subject = replace(model, runner=OnnxRunner(rounded.SerializeToString(), self.threads))
            notes.append(
                "simulated in fp16"
                + ": nothing overflows or underflows to any harm" * (not findings)
            )
            precision = "fp16"
        elif self.explain and target_of(path) is not ONNX:
            notes.append("only the layers of an ONNX file can be ranked")
        elif self.explain and precision == "int8":
            findings = Subject.on_speech(path, model, own).int8_findings()
        elif self.explain:
            notes.append("it has no int8 layer to blame; simulating fp16 tells what fp16 would do")

        data = (
            ReportData(contract.sample_rate, file.size, file.metadata) if self.illustrate else None
        )
        gate = reference.gate if self.simulate else reference.build_gate_for(path, file)
        gate = replace(gate, max_error=self.max_error, max_flips=self.max_flips)
        corpora = reference.corpora(replace(model, contract=contract), own)
        verdict = replace(gate, watch=data.add if data else None).check(
            path, subject, precision, corpora
        )
        verdict.findings, verdict.notes = findings, verdict.notes + notes
        if not verdict.passed and reference.differs_in_weights(path, file):
            verdict.failures = [Failure("weights", _OTHER_WEIGHTS.format(reference.name))]
        elif self.labelled and all(failure.rule != "outputs" for failure in verdict.failures):
            self._add_accuracy(verdict, subject, reference)
        verdict.failures += find_metadata_failures(file.metadata, contract)
        if record and not is_listed:
            verdict.notes.append(f"changed since {manifest.NAME} was written")
        is_extra = sequence or contract.is_at_other_rate  # not meant for sherpa-onnx
        if (self.for_sherpa and not (record and is_extra)) or (
            contract.sherpa_forms and not is_extra
        ):
            self._check_consumer(verdict, file, sherpa_misreads(file, contract))
        if data:
            data.real_time_factor = real_time_factor(model, corpora[0].clips[0].samples)
        return verdict, data

    def _add_accuracy(self, verdict: Verdict, model: Model, reference: Reference) -> None:
        for metric in model.contract.user_metrics():
            # Both sides get the same fp32 file for the other half of a pipeline.
            name = DEFAULTS.get(metric.partner_task, "")
            homes = verdict.file.parent.parent, self.build_dir
            path = next(
                filter(Path.is_file, (home / name / SINGLE for home in homes if name)), None
            )
            if name and path is None:
                verdict.notes.append(f"no {metric.name} without {name}: `voxport export {name}`")
                continue
            partner, theirs = open_model(path) if path else model, reference.as_model()
            verdict.accuracy.append(
                self.labelled.compare(metric, model, theirs, partner, (reference, path))
            )
        if (limit := self.max_der_increase) is None:
            return
        if len(verdict.accuracy) < len(model.contract.user_metrics()) or not verdict.accuracy:
            verdict.fail("accuracy", "has no DER that could be held to `max_der_increase`")
        for rates in (rates for rates in verdict.accuracy if rates.file - rates.original > limit):
            rise = f"{(rates.file - rates.original) * 100:.2f} points (limit {limit * 100:g})"
            verdict.fail("accuracy", f"raises the {rates.measure} by {rise}")

    def _as_described(self, file: ModelFile, contract: Contract) -> Contract:
        """The contract by which a consumer would run the file. It knows only the file."""
        assumed = dict(contract.sherpa_defaults) if self.for_sherpa else {}
        known = {} if "model_type" in file.metadata else contract.metadata()
        ours = {k: v for k, v in contract.metadata().items() if k in contract.informative_keys}
        try:
            return contract.from_metadata(known | assumed | file.metadata | ours)
        except InputError:  # each wrong value is reported as such
            return contract

    def _check_consumer(
        self, verdict: Verdict, file: ModelFile, misreads: Sequence[str] = ()
    ) -> None:
        reasons = [("refuse", "refused", reason) for reason in sherpa_unmet(file)]
        for verb, participle, reason in reasons + [("misread", "misread", r) for r in misreads]:
            if self.for_sherpa:
                verdict.fail("consumer", f"would be {participle} by sherpa-onnx: {reason}")
            else:
                verdict.notes.append(f"sherpa-onnx would {verb} it: {reason}")


def compare_tensors(path: Path, against: Path, inputs: Path) -> Verdict:
    """Two files of a model whose decisions we do not know."""
    precision = describe_file(path).precision
    describe_file(against)  # which names the cause, if it is missing or damaged
    runner, reference = target_of(path).open(path, 1, "auto"), OnnxRunner(against)
    feeds = read_examples(inputs, reference.signature.inputs)
    sides = [(len(r.signature.inputs), len(r.signature.outputs)) for r in (runner, reference)]
    if sides[0] != sides[1]:
        raise InputError(f"{path} and {against} have different inputs or outputs.")
    paired, notes = pair_tensors(runner, reference.signature)
    verdict = check_tensors(path, precision, relative_error(paired, reference, feeds))
    verdict.notes += [f"compared with {against.name} on {inputs.name}", *notes]
    return verdict


def _from_manifest(path: Path) -> Verdict:
    record = folder.record_of(path)
    if record is None:
        raise InputError(
            f"no {manifest.NAME} beside {path} lists it, and a saved {path.suffix} file cannot be "
            "simulated. `voxport board-kit` checks it on a board."
        )
    verdict = folder.recorded_verdict(path, record)
    if not path.exists():
        verdict.fail("file", f"is listed in {manifest.NAME} but missing")
    elif sha256_of(path) != record.sha256:
        verdict.fail("file", f"does not match its hash in {manifest.NAME}")
    verdict.failures += target_of(path).recorded_failures(record)
    return verdict
