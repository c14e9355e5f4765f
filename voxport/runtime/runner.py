"""The one interface of every back end, and onnxruntime behind it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime

from voxport.arrays import Array
from voxport.errors import InputError, first_line
from voxport.signature import Signature, Tensor

_FATAL_ONLY = 4
_DTYPES = {"float": "float32", "double": "float64"}


class Runner(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def run(self) -> Callable[[Sequence[Array]], Sequence[Array]]:
        """Outputs for inputs, both in the signature's order."""


class FileRunner(Runner, Protocol):
    @property
    def metadata(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class FunctionRunner:
    """A runner made of a function, such as one that times or records another runner's calls."""

    signature: Signature
    run: Callable[[Sequence[Array]], Sequence[Array]]


class OnnxRunner:
    def __init__(self, model: Path | bytes, threads: int = 1) -> None:
        """`threads` 0 means every core."""
        self._name = str(model) if isinstance(model, Path) else "the graph"
        if isinstance(model, Path) and self._name.encode(errors="replace").decode() != self._name:
            model = model.read_bytes()  # onnxruntime takes only a name that is UTF-8
        try:
            self._session = cpu_session(model, onnxruntime.SessionOptions(), threads)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"onnxruntime cannot load {self._name}: {_cause(error)}.") from error
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.signature = Signature(
            tuple(map(_tensor, self._session.get_inputs())),
            tuple(map(_tensor, self._session.get_outputs())),
        )
        self._inputs = [tensor.name for tensor in self.signature.inputs]
        self._halves = [t.name for t in self.signature.inputs if t.dtype == "float16"]
        self._outputs = [tensor.name for tensor in self.signature.outputs]

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        feed = dict(zip(self._inputs, inputs, strict=True))
        for name in self._halves:
            feed[name] = feed[name].astype("float16")
        try:
            outputs: list[Array] = self._session.run(self._outputs, feed)
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._name}: {_cause(error)}.") from error
        return [output.astype("float32") for output in outputs] if self._halves else outputs


def cpu_session(model: Path | bytes, options: Any, threads: int = 1) -> Any:
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    # Threads that spin while they wait are slower than one thread on a busy machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def batched(runner: Runner, batch: Array) -> Array:
    """The first output for a batch, row by row if the file takes only one."""
    if isinstance(runner.signature.inputs[0].shape[0], str):
        return runner.run([batch])[0]
    return np.concatenate([runner.run([row])[0] for row in batch[:, None]])


def _cause(error: Exception) -> str:
    """onnxruntime's message, less its error code and the place and C++ signature of its check."""
    prefix = r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?"
    text = re.sub(prefix, "", str(error))
    return first_line(Exception(re.sub(r"\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? ", "", text)))


def _tensor(argument: Any) -> Tensor:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple("?" if size is None else size for size in argument.shape)
    return Tensor(argument.name, shape, _DTYPES.get(element, element))
