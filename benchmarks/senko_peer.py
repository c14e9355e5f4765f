"""senko, in an environment of its own: it has no build for Python 3.14, and loads TorchScript."""

import atexit
import tempfile
from contextlib import ExitStack
from pathlib import Path

from voxport.toolchains.environment import ToolchainEnvironment
from voxport.toolchains.worker import start_worker

ENVIRONMENT = ToolchainEnvironment(
    "senko",
    ("python=3.12", "pytorch-cpu=2.9", "torchaudio=2.9"),
    ("senko==0.2.2", "soundfile", "torch==2.9.*"),
)
SCRIPT = Path(__file__).with_name("senko_worker.py")


def build_command(recording):
    return [ENVIRONMENT.ensure_installed(), "-I", SCRIPT, recording]


def start_diarizer():
    """Return a function from samples to (start, end, speaker) tuples."""
    atexit.register((stack := ExitStack()).close)
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    worker = stack.enter_context(start_worker(ENVIRONMENT.ensure_installed(), SCRIPT, directory))
    return lambda samples: [*zip(*(x.tolist() for x in worker.run([samples])), strict=True)]
