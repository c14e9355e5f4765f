"""The computation behind the mock librknnrt.c: `python npu_backend.py GRAPH.onnx`.

A .rknn file cannot run here, so GRAPH runs in its place, on inputs that are rounded to fp16.
"""

import math
import sys
from pathlib import Path

import numpy as np

from voxport.converters.rknn import container
from voxport.runtime.runner import OnnxRunner


def read_array(dtype, shape):
    content = sys.stdin.buffer.read(math.prod(shape) * np.dtype(dtype).itemsize)
    if not content:
        sys.exit()
    return np.frombuffer(content, dtype).reshape(shape)


def write_array(values, dtype):
    sys.stdout.buffer.write(np.asarray(values, dtype).tobytes())
    sys.stdout.buffer.flush()


def read_input(shape, dtype):
    if dtype == "int64":
        return read_array(dtype, shape)
    if len(shape) == 4:  # the runtime reads these bytes as NHWC
        array = read_array(dtype, np.take(shape, [0, 2, 3, 1])).transpose(0, 3, 1, 2)
    else:
        array = read_array(dtype, shape)
    return array.astype("float16").astype(dtype)


def main():
    runner = OnnxRunner(Path(sys.argv[1]))
    content = read_array("uint8", shape=read_array("uint32", [1])).tobytes()
    signature = container.describe(content).signature
    pairs = zip(signature.tensors, runner.signature.tensors, strict=True)
    tensors = [(compiled.shape, source.dtype) for compiled, source in pairs]
    write_array([len(signature.inputs), len(signature.outputs)], "uint32")
    write_array([(len(s), math.prod(s), dtype == "int64") for s, dtype in tensors], "uint32")
    while True:
        inputs = [read_input(*tensor) for tensor in tensors[: len(signature.inputs)]]
        for output in runner.run(inputs):
            write_array(output, output.dtype)


if __name__ == "__main__":
    main()
