"""The peak memory of loading and running one file, measured in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from voxport.build.opening import open_model

_STATUS = Path("/proc/self/status")
_SECONDS = 30


def peak_bytes(path: Path, threads: int) -> int | None:
    """The peak memory above that of Python with onnxruntime imported. Only Linux reports it."""
    if not _STATUS.exists():
        return None
    command = [sys.executable, "-I", "-m", __name__, str(path.absolute()), str(threads)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return int(done.stdout.split()[-1]) if done.returncode == 0 else None


def _status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", _STATUS.read_text())[0]) * 1024


if __name__ == "__main__":
    samples = np.ones(_SECONDS * 16_000, np.float32)
    before = _status_bytes("VmRSS")
    open_model(Path(sys.argv[1]), int(sys.argv[2])).outputs(samples)
    print(_status_bytes("VmHWM") - before)
