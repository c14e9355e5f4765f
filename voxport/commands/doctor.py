"""What this install has and lacks."""

import os
import platform
from importlib import metadata
from pathlib import Path

from msgspec import Struct

import voxport
from voxport.build.exported import remembered
from voxport.converters import TARGETS
from voxport.extras import requirements, version_of
from voxport.storage import cache_dir


class Part(Struct, frozen=True):
    """The base install, or an extra."""

    versions: dict[str, str]
    problems: list[str]


class Checkup(Struct, frozen=True, kw_only=True):
    version: str
    python: str
    system: str
    parts: dict[str, Part]
    cache: Path
    cache_bytes: dict[str, int]
    models_folder: str | None
    exported: list[Path]
    targets: dict[str, str]  # the state of each target's tools


def doctor() -> Checkup:
    extras = metadata.metadata("voxport").get_all("Provides-Extra") or []
    return Checkup(
        version=voxport.__version__,
        python=platform.python_version(),
        system=platform.platform(),
        parts={name or "base": _part(name) for name in ("", *extras) if name != "dev"},
        cache=cache_dir(),
        cache_bytes={part.name: _size(part) for part in sorted(cache_dir().iterdir())},
        models_folder=os.environ.get("VOXPORT_MODELS"),
        exported=remembered(),
        targets={key: text for t in TARGETS.values() for key, text in t.status().items()},
    )


def _part(extra: str) -> Part:
    part = Part({}, [])
    for wanted in requirements(extra):
        if (version := version_of(wanted.name)) is None:
            part.problems.append(f"{wanted.name} is missing")
        else:
            part.versions[wanted.name] = version
            if not wanted.specifier.contains(version, prereleases=True):
                part.problems.append(f"{wanted.name} {version} is not {wanted.specifier}")
    return part


def _size(folder: Path) -> int:
    files = (Path(home, name) for home, _, names in os.walk(folder) for name in names)
    return sum(file.lstat().st_size for file in files)
