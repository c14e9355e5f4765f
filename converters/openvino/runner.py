"""An IR model on the CPU, at the precision that its file passed the gate at."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from voxport.arrays import Array
from voxport.converters.openvino import ir, library
from voxport.errors import InputError


class OpenVinoRunner:
    """Several threads may call `run` at once. OpenVINO releases the GIL while it computes."""

    def __init__(self, loaded: ir.Loaded, path: Path, threads: int = 1) -> None:
        """`threads` 0 means every core."""
        self._model, self._path, file = loaded.model, path, loaded.file
        self.signature, self.metadata = file.signature, file.metadata
        if file.precision == "bf16" and not library.has_bf16():
            raise InputError(f"{path} computes in bf16, which this CPU lacks. Use the fp32 file.")
        self._settings = {
            # Left alone, OpenVINO takes the narrowest type that the CPU has, and also rounds the
            # inputs of a product with int8 weights.
            "INFERENCE_PRECISION_HINT": "bf16" if file.precision == "bf16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # or every worker would take the first core
        }
        self._compiling = Lock()
        self._idle = [self._new_request()]

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._new_request()
        with library.reporting(f"run {self._path}"):
            # On one thread, `infer` hides an error and gives the outputs of the call before.
            request.start_async([*inputs])
            request.wait()
            outputs: list[Array] = [tensor.data.copy() for tensor in request.output_tensors]
        self._idle.append(request)  # one that has failed stays broken, so it is dropped
        return [x.astype("float32") if x.dtype == "float16" else x for x in outputs]

    def _new_request(self) -> Any:
        """The requests of one compiled model wait for each other, so each gets its own."""
        with self._compiling, library.reporting(f"load {self._path}"):
            compiled = library.core().compile_model(self._model, "CPU", self._settings)
            return compiled.create_infer_request()
