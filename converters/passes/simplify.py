"""Folding constants and dropping what does nothing."""

import onnx
import onnxsim

from voxport.chatter import silenced


@silenced()
def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    # onnxruntime fuses these by itself where it pays. Done here, the first makes a Gemm that
    # rknn-toolkit2 fails on, and the second wraps each 3-D product in shape arithmetic.
    skipped = ["fuse_matmul_add_bias_into_gemm", "fuse_matmul_add_bias_into_gemm_batched"]
    simplified: onnx.ModelProto = onnxsim.simplify(model, skipped_optimizers=skipped)[0]
    return simplified
