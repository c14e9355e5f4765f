"""voxport's command line with every inference in onnxruntime 1.17, which needs an older Python."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

from tests.toolchains.environments import OLDEST_ONNXRUNTIME
from voxport.cli import main
from voxport.runtime.runner import OnnxRunner
from voxport.toolchains.worker import start_worker

WORKER_SCRIPT = Path(__file__).with_name("onnxruntime_worker.py")
initialize_locally = OnnxRunner.__init__


def initialize_with_worker(runner, model, threads=1):
    """The local session supplies only the signature and the metadata."""
    initialize_locally(runner, model, threads)
    stack = ExitStack()
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if isinstance(model, Path):
        shutil.copy(model, directory / "model.onnx")
    else:
        (directory / "model.onnx").write_bytes(model)
    python = OLDEST_ONNXRUNTIME.ensure_installed()
    runner.run = partial(stack.enter_context(start_worker(python, WORKER_SCRIPT, directory)).run)
    weakref.finalize(runner.run, stack.close)  # callers may keep `run` without its runner


if __name__ == "__main__":
    with mock.patch.object(OnnxRunner, "__init__", initialize_with_worker):
        main()
