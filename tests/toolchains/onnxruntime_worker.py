"""The toolchain worker that runs model.onnx in onnxruntime 1.17."""

import onnxruntime


def create_handler():
    assert onnxruntime.__version__.startswith("1.17.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options)
    names = [tensor.name for tensor in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))
