"""Driving the toolkit as a subprocess. A saved .rknn cannot be simulated, so one process does the
build and then serves as a runner."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from voxport import progress
from voxport.arrays import Array
from voxport.converters.rknn import container, log
from voxport.converters.rknn.platforms import Platform
from voxport.errors import VoxportError
from voxport.storage import create_scratch_directory
from voxport.toolchains.worker import Worker, WorkerExitError, start_worker

_WORKER_SCRIPT = Path(__file__).with_name("worker.py")


@dataclass(frozen=True)
class BuildJob:
    graph: onnx.ModelProto
    platform: Platform
    custom_string: str
    calibration: Sequence[Sequence[Array]] = ()  # inputs to quantize on; none for fp16
    int8_tensors: Sequence[str] | None = None  # where mixed precision keeps int8


class Build:
    """A compiled file, and its simulator."""

    def __init__(self, content: bytes, platform: Platform, worker: Worker) -> None:
        file = container.describe(content)
        self.content, self.signature, self.run = content, file.signature, worker.run
        version = (file.toolkit_version or "").split("(")[0]
        self.compilation = log.read(worker.read_log(), platform, version, file.size)


@contextmanager
def compiled(job: BuildJob, python: Path) -> Iterator[Build]:
    with ExitStack() as stack:
        # The toolkit drops files into its working directory.
        directory = stack.enter_context(create_scratch_directory())
        _write_job(job, directory)
        try:
            with progress.task(f"Compiling for {job.platform.name}"):
                worker = stack.enter_context(start_worker(python, _WORKER_SCRIPT, directory))
            yield Build((directory / "model.rknn").read_bytes(), job.platform, worker)
        except WorkerExitError as error:
            cause = log.cause_of_failure(error.log_text)
            raise VoxportError(f"rknn-toolkit2 failed for {job.platform.name}: {cause}.") from error


def _write_job(job: BuildJob, folder: Path) -> None:
    onnx.save(job.graph, folder / "graph.onnx")
    lines = []
    for row, feed in enumerate(job.calibration):
        names = [f"input-{row}-{place}.npy" for place in range(len(feed))]
        for name, array in zip(names, feed, strict=True):
            np.save(folder / name, array)
        lines.append(" ".join(names) + "\n")
    (folder / "dataset.txt").write_text("".join(lines))
    config = {
        "target_platform": job.platform.name,
        "custom_string": job.custom_string,
        "optimization_level": 0,  # the setting known to work on boards
        # Rockchip lists InstanceNormalization for the CPU only. This rule moves it to the NPU,
        # where a long axis overflows registers.
        "disable_rules": ["convert_in_to_exnorm"],
    }
    details = {
        "config": config,
        "quantize": bool(lines),
        "dataset": "dataset.txt" if lines else None,
        "int8_tensors": job.int8_tensors,
        "wide_type": "float16" if job.platform.fp16 else "int16",
    }
    (folder / "job.json").write_text(json.dumps(details))
