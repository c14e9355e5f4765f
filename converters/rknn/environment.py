"""The environment of rknn-toolkit2, which has no build for a Python after 3.12."""

import platform
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from voxport.errors import InputError
from voxport.toolchains.environment import InstallationError, ToolchainEnvironment

DEFAULT_VERSION = "2.5.0"
_OLDEST_VERSION = (2, 3, 2)
# The toolkit imports torch. PyPI's build would bring gigabytes of CUDA libraries.
_CONDA_PACKAGES = ("python=3.12", "pytorch-cpu=2.13", "nomkl", "numpy<=1.26.4")
# The toolkit's other declared dependencies, plus setuptools for its undeclared pkg_resources.
_PIP_REQUIREMENTS = (
    "fast-histogram",
    "numpy<=1.26.4",
    "onnx==1.18.0",
    "onnxruntime",
    "opencv-python-headless<4.12",
    "protobuf<=4.25.4",
    "psutil",
    "ruamel.yaml",
    "scipy",
    "setuptools<80",
    "tqdm",
)


def define_environment(version: str) -> ToolchainEnvironment:
    return ToolchainEnvironment(
        f"rknn-toolkit2-{version}",
        _CONDA_PACKAGES,
        _PIP_REQUIREMENTS,
        pip_requirements_without_dependencies=(f"rknn-toolkit2=={version}",),
    )


def validate_options(version: str, python: Path | None) -> None:
    """Raise InputError now for what could only fail after a long install."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        raise InputError(
            f"rknn-toolkit2 runs only on Linux, on x86_64 or aarch64, and this is {system} on "
            f"{machine}. Convert in a Linux container, a virtual machine or WSL."
        )
    if python:
        if not shutil.which(python):
            raise InputError(f"`toolkit_python` {python} is not a program that can be run.")
        return
    parts = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version)
    if not parts or tuple(map(int, parts.groups())) < _OLDEST_VERSION:
        raise InputError(f"`toolkit_version` takes 2.3.2 or a later release, not {version!r}.")


def get_status(version: str) -> str:
    """Whether `convert` would find this version of the toolkit."""
    try:
        validate_options(version, None)
    except InputError as error:
        return str(error)
    environment = define_environment(version)
    if not environment.directory.exists():
        return f"{version} is not installed yet; the first `convert` installs it"
    script = "import importlib.metadata as m; m.version('rknn-toolkit2'); import cv2, onnx"
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([environment.python, "-Ic", script], capture_output=True, check=True)
        return f"{version} is ready in {environment.directory}"
    return f"{version} is damaged; delete {environment.directory}, and `convert` installs it again"


def ensure_installed(version: str) -> Path:
    """Return the Python executable of the cached environment for this toolkit version."""
    try:
        return define_environment(version).ensure_installed()
    except InstallationError as error:
        raise InstallationError(
            f"{error} Without a network, pass `toolkit_python` with the Python 3.12 executable of "
            "an environment that has rknn-toolkit2."
        ) from error
