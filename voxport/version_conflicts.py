"""Attributing an unexpected exception to a library that is not at its tested version."""

import traceback
from collections.abc import Iterator
from importlib import metadata, resources
from inspect import ismodule

from packaging.utils import canonicalize_name
from packaging.version import Version

from voxport.errors import VoxportError, first_line
from voxport.extras import format_install_command


def read_tested_versions() -> dict[str, Version]:
    lines = resources.read_text("voxport", "constraints.txt").split()
    return {name: Version(version) for name, version in (line.split("==") for line in lines)}


def describe_version_conflict(error: BaseException) -> str | None:
    """One sentence that names the library, or None if all those involved are at tested versions."""
    if isinstance(error, VoxportError | OSError):
        # An expected error stands, unless it wraps the sign of an API that has changed.
        while isinstance(error, VoxportError) and error.__cause__:
            error = error.__cause__
        if not isinstance(error, ImportError | AttributeError):
            return None
    tested_versions, providers = read_tested_versions(), metadata.packages_distributions()
    for module_name in _find_involved_modules(error):
        for package in providers.get(module_name.partition(".")[0], ()):
            if (tested := tested_versions.get(canonicalize_name(package))) is None:
                continue
            version = Version(metadata.version(package))
            if version.release[:2] != tested.release[:2]:
                return (
                    f"{package} {version} is {'newer' if version > tested else 'older'} than the "
                    f"tested version {tested}, and failed with {type(error).__name__}: "
                    f"{first_line(error)}. Run: {format_install_command([f'{package}=={tested}'])}"
                )
    return None


def _find_involved_modules(error: BaseException) -> Iterator[str]:
    """Module names, the most likely cause first."""
    if isinstance(error, ImportError) and error.name:
        yield error.name
    if isinstance(error, AttributeError):
        yield _get_module_name(error.obj)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A call with a removed parameter fails in the caller, so the library has no frame of its own.
    namespace = frames[-1].f_globals | dict(frames[-1].f_locals)
    if isinstance(error, TypeError):
        names = frames[-1].f_code.co_names + frames[-1].f_code.co_varnames
        yield from (_get_module_name(namespace.get(name)) for name in names)
    for frame in reversed(frames):
        # The frames outside a command belong to the command line parser, which only called it.
        if (name := frame.f_globals.get("__name__", "")).startswith("voxport.cli"):
            return
        yield name


def _get_module_name(value: object) -> str:
    return value.__name__ if ismodule(value) else str(getattr(value, "__module__", ""))
