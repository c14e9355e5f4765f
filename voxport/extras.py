"""The optional parts of an install."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from threading import RLock
from types import ModuleType
from typing import TYPE_CHECKING

from voxport.errors import InputError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_EXPORT_PACKAGES = ("torch", "pyannote.audio", "onnxsim")
_EXTRAS = {
    "distributed": "dask",
    "funasr": "funasr",
    "matplotlib": "plot",
    "nemo_toolkit": "nemo",
    "openvino": "openvino",
    "pyannote.metrics": "score",
}
_modules_lock = RLock()


class MissingExtraError(InputError):
    pass


def installed(package: str) -> metadata.Distribution:
    """A package of an extra, found without importing it. It must meet the extra's lower bound."""
    extra = _EXTRAS.get(package, "export")
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError as error:
        raise MissingExtraError(
            f"this needs {package}, which comes with the {extra} extra. "
            f"Run: {install_command(extra)}"
        ) from error
    for required in (item for item in requirements(extra) if item.name == package):
        if not required.specifier.contains(distribution.version, prereleases=True):
            raise MissingExtraError(
                f"{package} {distribution.version} is too old: voxport needs "
                f"{package}{required.specifier}. Run: {install_command(extra)}"
            )
    return distribution


@contextmanager
def replace_module(name: str, replacement: ModuleType | None = None) -> Iterator[None]:
    """Make `import name` give `replacement`, or with None fail as if it were not installed."""
    with _modules_lock:
        original = sys.modules.get(name)
        sys.modules[name] = replacement  # type: ignore[assignment]
        try:
            yield
        finally:
            sys.modules.pop(name, None)
            if original:
                sys.modules[name] = original


@cache
def requirements(extra: str) -> list[Requirement]:
    """What an extra adds to the base install, or with "" the base install itself."""
    from packaging.requirements import Requirement

    found = []
    for wanted in map(Requirement, metadata.requires("voxport") or ()):
        if wanted.marker.evaluate({"extra": extra}) if wanted.marker else not extra:
            found += (
                [r for e in wanted.extras for r in requirements(e)]
                if wanted.name == "voxport"
                else [wanted]
            )
    return found


def install_command(extra: str) -> str:
    """It names the extra's packages, since voxport is not on PyPI and its own name could fetch a
    stranger's package."""
    return format_install_command([str(item).partition(";")[0] for item in requirements(extra)])


def format_install_command(packages: Sequence[str]) -> str:
    """It names this Python, so it works however voxport was installed."""
    is_uv = (metadata.distribution("voxport").read_text("INSTALLER") or "").strip() == "uv"
    python = sys.executable
    pip = (
        ["uv", "pip", "install", "--python", python] if is_uv else [python, "-m", "pip", "install"]
    )
    # Double quotes are the kind that every shell takes.
    words = (
        word if re.fullmatch(r"[\w./:\\-]+", word) else f'"{word}"' for word in [*pip, *packages]
    )
    return " ".join(words)


def export_tools(more: Sequence[str] = ()) -> dict[str, str]:
    """The version of each library that shapes a file. Fails when an extra is missing."""
    return {name: installed(name).version for name in (*more, *_EXPORT_PACKAGES)} | onnx_tools()


def onnx_tools() -> dict[str, str]:
    return {name: installed(name).version for name in ("onnx", "onnxruntime")}


def present_tools() -> dict[str, str | None]:
    """As `export_tools`, on any install."""
    return {name: version_of(name) for name in _EXPORT_PACKAGES} | onnx_tools()


def version_of(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
