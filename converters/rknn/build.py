"""One RKNN file, compiled and then checked in the simulator."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from voxport.converters.rknn import container, environment, mixed, platforms, toolkit
from voxport.converters.rknn.limits import narrowed
from voxport.converters.rknn.platforms import Platform
from voxport.converters.target import ConvertOptions
from voxport.errors import GateError, InputError, VoxportError
from voxport.metadata.model_file import PRECISION_KEY
from voxport.metadata.parity import Precision
from voxport.verify.conversion_checks import ConversionSource
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)


def variants(options: ConvertOptions) -> list[RknnVariant]:
    precision = cast(Precision, (options.precision or "fp16").lower())
    if precision not in ("fp16", "int8"):
        raise InputError(f"`precision` takes fp16 or int8, not {options.precision!r}.")
    chips = platforms.choose(options.platforms, precision)
    version = options.toolkit_version or environment.DEFAULT_VERSION
    environment.validate_options(version, options.toolkit_python)
    return [RknnVariant(chip, precision, version, options.toolkit_python) for chip in chips]


@dataclass(frozen=True)
class RknnVariant:
    platform: Platform
    precision: Precision
    toolkit_version: str
    own_python: Path | None

    @property
    def ending(self) -> str:
        return f".{self.platform.name}{'.int8' * (self.precision == 'int8')}.rknn"

    @property
    def key(self) -> object:
        return None if self.own_python else (self.ending, self.toolkit_version)

    def job(self, source: ConversionSource) -> toolkit.BuildJob:
        custom_string = container.custom_string(source.metadata | {PRECISION_KEY: self.precision})
        graph = narrowed(source.graph, self.platform.max_width)
        return toolkit.BuildJob(graph, self.platform, custom_string)

    def python(self) -> Path:
        if self.own_python:
            return Path(str(shutil.which(self.own_python))).absolute()
        return environment.ensure_installed(self.toolkit_version)

    def build(self, source: ConversionSource, file: Path) -> tuple[bytes, Verdict]:
        job, python = self.job(source), self.python()
        if self.precision == "int8":
            return _most_int8(job, source, python, file)
        return _checked(job, source, python, file, "fp16")


def _most_int8(
    job: toolkit.BuildJob, source: ConversionSource, python: Path, file: Path
) -> tuple[bytes, Verdict]:
    """The build with the most int8 that passes the gate. The safest is tried first."""
    calibration = source.calibration()
    best = None
    for tensors in mixed.plans(job.graph, calibration, source.error_meter()):
        attempt = replace(job, calibration=calibration, int8_tensors=tensors)
        try:
            best = _checked(attempt, source, python, file, "int8")
        except TooLittleInt8Error:
            if tensors is None and best is None:
                raise
        except VoxportError as error:
            if best:
                break
            if job.platform.fp16:
                raise type(error)(f"{error} Use the fp16 build.") from error
            raise type(error)(
                f"{error} {job.platform.name} runs only quantized models, and no quantized build "
                "of this one both runs there and holds the gate."
            ) from error
    assert best  # the last plan either sets it or raises
    return best


class TooLittleInt8Error(GateError):
    """The compiler kept most weights wide, so the file would be int8 in name only."""


def _checked(
    job: toolkit.BuildJob, source: ConversionSource, python: Path, file: Path, precision: Precision
) -> tuple[bytes, Verdict]:
    try:
        with toolkit.compiled(job, python) as build:
            share = build.compilation.int8_weight_share
            if precision == "int8":
                log.info("  trying a build with %.0f%% of the weights in int8", share * 100)
                if share < mixed.MIN_INT8_SHARE:
                    raise TooLittleInt8Error(f"only {share:.0%} of its weights would be int8.")
            verdict = source.check(file, build, precision)
    except VoxportError as error:
        raise type(error)(f"{file} was not written: {error}") from error
    verdict.compilation = build.compilation
    if not verdict.passed:
        raise verdict.error(f"with {share:.0%} of its weights in int8 " * (precision == "int8"))
    return build.content, verdict
