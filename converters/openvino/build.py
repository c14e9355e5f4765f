"""One IR file, converted and then checked in OpenVINO's own runtime."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from voxport.converters.openvino import bf16, int8, ir, library
from voxport.converters.openvino.plan import Plan
from voxport.converters.openvino.runner import OpenVinoRunner
from voxport.converters.target import Content
from voxport.errors import GateError, InputError, VoxportError
from voxport.extras import installed
from voxport.metadata import onnx_file
from voxport.metadata.parity import Precision
from voxport.verify.conversion_checks import ConversionSource
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)
_PLANS: dict[Precision, Callable[[ConversionSource], Iterable[Plan]]] = {
    "fp32": lambda source: [Plan(source.graph)],
    "bf16": bf16.plans,
    "int8": int8.plans,
}


def variant(precision: str | None) -> OpenVinoVariant:
    chosen = cast(Precision, (precision or "fp32").lower())
    if chosen not in _PLANS:
        raise InputError(f"`precision` takes fp32, bf16 or int8, not {precision!r}.")
    version = installed("openvino").version
    if chosen == "bf16" and not library.has_bf16():
        raise InputError("this CPU lacks bf16, so it cannot check a bf16 file. Use fp32 or int8.")
    return OpenVinoVariant(chosen, version)


@dataclass(frozen=True)
class OpenVinoVariant:
    precision: Precision
    version: str

    @property
    def ending(self) -> str:
        return ".xml" if self.precision == "fp32" else f".{self.precision}.xml"

    @property
    def key(self) -> object:
        return self.ending, self.version

    def build(self, source: ConversionSource, file: Path) -> tuple[Content, Verdict]:
        if (found := onnx_file.describe(source.graph).precision) != "fp32":
            raise InputError(f"OpenVINO's files are made from an fp32 file, not from {found}.")
        problem = f"has too few layers that keep their accuracy in {self.precision}"
        for plan in _PLANS[self.precision](source):
            content, verdict = self._checked(plan, source, file)
            if verdict.passed or self.precision == "fp32":
                verdict.notes += filter(None, [plan.note])
                return dict(zip((file, ir.weights_path(file)), content, strict=True)), verdict
            problem = f"even at its safest {verdict.problems[0]}"
            log.info("  this choice %s; keeping more precision", verdict.problems[0])
        raise GateError(f"{file} {problem}. It was not written. Use the fp32 file.")

    def _checked(
        self, plan: Plan, source: ConversionSource, file: Path
    ) -> tuple[ir.Content, Verdict]:
        try:
            with library.reporting(f"convert the graph of {file}"):
                model = library.core().read_model(plan.graph.SerializeToString())
        except InputError as error:  # other models may still convert
            raise VoxportError(f"{error} Use the ONNX file.") from error
        bf16.keep_in_fp32(model, plan.fp32_tensors)
        content = ir.serialize(model, source.metadata, self.precision)
        try:
            # What is checked is read back from the bytes that will be written.
            runner = OpenVinoRunner(ir.load(content, file), file)
            return content, source.check(file, runner, self.precision)
        except library.OpenVinoError as error:  # another plan may avoid the faulty kernel
            verdict = Verdict(file=file, precision=self.precision)
            verdict.fail("file", f"does not run in OpenVINO: {library.cause(error.__cause__)}")
            return content, verdict
