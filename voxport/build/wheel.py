"""A wheel of the voxport that is running, made from its installed files.

A build backend would need the source tree, and the network to fetch setuptools.
"""

import base64
import csv
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from voxport.storage import files_below, package_folders

_TAG = "py3-none-any"
_SUFFIXES = (".py", ".typed", ".css", ".npz", ".txt")  # the package data of pyproject.toml


def own_wheel() -> tuple[str, bytes]:
    """Its file name and its content."""
    installed = metadata.distribution("voxport")
    info = f"voxport-{installed.version}.dist-info"
    texts = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: voxport\nRoot-Is-Purelib: true\nTag: {_TAG}\n",
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "licenses/LICENSE": installed.read_text("licenses/LICENSE"),
    }
    files = _package_files() | {f"{info}/{n}": text.encode() for n, text in texts.items() if text}
    rows = csv.writer(record := io.StringIO())
    rows.writerows((name, _digest(content), len(content)) for name, content in files.items())
    rows.writerow((f"{info}/RECORD", "", ""))
    files[f"{info}/RECORD"] = record.getvalue().encode()
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # undated, so that the same code gives the same wheel
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"voxport-{installed.version}-{_TAG}.whl", wheel.getvalue()


def _package_files() -> dict[str, bytes]:
    files = {}
    for package, home in package_folders().items():
        for path in files_below(home, _SUFFIXES):
            if (path.parent / "__init__.py").is_file():
                name = Path(*package.split("."), path.relative_to(home)).as_posix()
                files[name] = path.read_bytes()
    return dict(sorted(files.items()))


def _digest(content: bytes) -> str:
    encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={encoded.decode().rstrip('=')}"
