"""Intel's `openvino` package, imported without its telemetry."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from voxport.errors import InputError, first_line
from voxport.extras import installed, replace_module


class OpenVinoError(InputError):
    pass


@cache
def openvino() -> Any:
    """The import itself reports home, and older telemetry packages heed no variable. Where that
    package cannot be imported, OpenVINO takes a silent stub of its own."""
    installed("openvino")
    with replace_module("openvino_telemetry"):
        import openvino
    return openvino


@cache
def core() -> Any:
    return openvino().Core()


def has_bf16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@contextmanager
def reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its front ends' errors share no narrower base
        raise OpenVinoError(f"OpenVINO cannot {what}: {cause(error)}.") from error


def cause(error: BaseException | None) -> str:
    """OpenVINO's message, less the places in its own source with which it starts."""
    text = re.sub(r"(Exception from|Check '.*' failed at) \S+:\d+:?", "", str(error))
    lines = [line.strip("- ") for line in text.splitlines() if line.strip()]
    missing = [line for line in lines if "No conversion rule" in line]
    return first_line(Exception(" ".join(missing or lines)))
