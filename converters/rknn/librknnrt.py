"""A ctypes binding of the calls that voxport makes to Rockchip's C runtime on a board."""

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_uint8, c_uint32, c_void_p

import numpy as np

from voxport.arrays import Array

LIBRARY_NAME = "librknnrt.so"
CORE_MASKS = {"auto": 0, "0": 1, "1": 2, "2": 4, "all": 0xFFFF}
INVALID_MODEL, DRIVER_MISMATCH, PLATFORM_MISMATCH = -6, -10, -13

_QUERY_TENSOR_COUNTS, _QUERY_INPUT, _QUERY_OUTPUT = 0, 1, 2
_NHWC = 1
_FLOAT32 = 0
# By the runtime's type code. It converts all other types, quantized ones too, from and to float32.
_INTEGER_DTYPES = {6: np.int32, 8: np.int64, 9: np.bool_}
_Handle = ctypes.c_size_t  # 64 bits, but 32 on 32-bit ARM


class TensorCounts(ctypes.Structure):
    _fields_ = (("input_count", c_uint32), ("output_count", c_uint32))


class TensorDescription(ctypes.Structure):
    _fields_ = (
        ("index", c_uint32),
        ("rank", c_uint32),
        ("shape", c_uint32 * 16),
        ("name", ctypes.c_char * 256),
        ("element_count", c_uint32),
        ("byte_count", c_uint32),
        ("layout", c_int),
        ("type_code", c_int),
        ("unused", c_uint32 * 8),  # quantization parameters and strides
    )


class InputBuffer(ctypes.Structure):
    _fields_ = (
        ("index", c_uint32),
        ("address", c_void_p),
        ("byte_count", c_uint32),
        ("skip_conversion", c_uint8),
        ("type_code", c_int),
        ("layout", c_int),
    )


class OutputBuffer(ctypes.Structure):
    _fields_ = (
        ("convert_to_float", c_uint8),
        ("is_caller_allocated", c_uint8),
        ("index", c_uint32),
        ("address", c_void_p),
        ("byte_count", c_uint32),
    )


_PARAMETER_TYPES: dict[str, Sequence[type]] = {
    "rknn_init": (POINTER(_Handle), c_void_p, c_uint32, c_uint32, c_void_p),
    "rknn_query": (_Handle, c_int, c_void_p, c_uint32),
    "rknn_set_core_mask": (_Handle, c_int),
    "rknn_inputs_set": (_Handle, c_uint32, POINTER(InputBuffer)),
    "rknn_run": (_Handle, c_void_p),
    "rknn_outputs_get": (_Handle, c_uint32, POINTER(OutputBuffer), c_void_p),
    "rknn_outputs_release": (_Handle, c_uint32, POINTER(OutputBuffer)),
    "rknn_destroy": (_Handle,),
}


class LibraryLoadError(Exception):
    pass


class CallError(Exception):
    def __init__(self, function_name: str, code: int) -> None:
        super().__init__(f"{function_name} returned {code}")
        self.code = code


def load_library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY_NAME)
        for name, parameter_types in _PARAMETER_TYPES.items():
            getattr(library, name).argtypes = parameter_types
    except (OSError, AttributeError) as error:  # the second is a missing symbol
        raise LibraryLoadError(str(error)) from error
    return library


def get_status() -> str:
    try:
        load_library()
    except LibraryLoadError:
        return "librknnrt.so is not installed"
    return "librknnrt.so is installed"


class NpuContext:
    """One model on the NPU. Calls to `run` must not overlap."""

    def __init__(self, content: bytes, core_mask: int) -> None:
        self._library, self._handle = load_library(), _Handle()
        with _redirect_native_stdout():
            model = ctypes.create_string_buffer(content, len(content))
            if code := self._library.rknn_init(byref(self._handle), model, len(model), 0, None):
                raise CallError("rknn_init", code)
            weakref.finalize(self, self._library.rknn_destroy, self._handle)
            if core_mask:  # on a chip with one core, the call fails even for the default
                self._call("rknn_set_core_mask", core_mask)
            counts = self._query(_QUERY_TENSOR_COUNTS, TensorCounts())
            self._inputs = self._describe_tensors(_QUERY_INPUT, counts.input_count)
            self._outputs = self._describe_tensors(_QUERY_OUTPUT, counts.output_count)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Return flat outputs. Inputs and outputs are in ONNX's axis order."""
        arrays = [*map(_convert_input, inputs, self._inputs, strict=True)]
        input_buffers = (InputBuffer * len(arrays))()
        for index, (array, tensor) in enumerate(zip(arrays, self._inputs, strict=True)):
            type_code = tensor.type_code if tensor.type_code in _INTEGER_DTYPES else _FLOAT32
            input_buffers[index] = InputBuffer(
                index, array.ctypes.data, array.nbytes, False, type_code, tensor.layout
            )
        outputs = [np.empty(tensor.element_count, _get_dtype(tensor)) for tensor in self._outputs]
        output_buffers = (OutputBuffer * len(outputs))()
        for index, array in enumerate(outputs):
            output_buffers[index] = OutputBuffer(
                array.dtype == np.float32, True, index, array.ctypes.data, array.nbytes
            )
        self._call("rknn_inputs_set", len(arrays), input_buffers)
        self._call("rknn_run", None)
        self._call("rknn_outputs_get", len(outputs), output_buffers, None)
        self._call("rknn_outputs_release", len(outputs), output_buffers)
        return outputs

    def _describe_tensors(self, command: int, count: int) -> list[TensorDescription]:
        return [self._query(command, TensorDescription(index)) for index in range(count)]

    def _query[Result: ctypes.Structure](self, command: int, result: Result) -> Result:
        self._call("rknn_query", command, byref(result), ctypes.sizeof(result))
        return result

    def _call(self, function_name: str, *arguments: object) -> None:
        if code := getattr(self._library, function_name)(self._handle, *arguments):
            raise CallError(function_name, code)


def _get_dtype(tensor: TensorDescription) -> type[np.generic]:
    return _INTEGER_DTYPES.get(tensor.type_code, np.float32)


def _convert_input(array: Array, tensor: TensorDescription) -> Array:
    if tensor.layout == _NHWC and array.ndim == 4:
        array = array.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(array, _get_dtype(tensor))


@contextmanager
def _redirect_native_stdout() -> Iterator[None]:
    """The runtime logs to stdout, which holds voxport's results, so send that to stderr."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
