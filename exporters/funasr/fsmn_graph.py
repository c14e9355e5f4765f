"""FSMN-VAD on stacked fbank frames, with its CMVN inside and its memories as explicit caches."""

import numpy as np
import onnx

from voxport.arrays import Weights
from voxport.exporters.funasr.fsmn import FsmnVad
from voxport.graph import Graph
from voxport.signature import Form


def prepare(state: Weights) -> Weights:
    weights = {"cmvn.shift": state["cmvn"][0], "cmvn.scale": state["cmvn"][1]}
    for key, value in state.items():
        name = key.removeprefix("encoder.")
        if ".conv_left." in name:
            # The block adds its input to its memory, which is one more on the newest tap.
            taps = value.astype(float)
            taps[:, 0, -1] += 1
            weights[name] = taps.transpose(0, 1, 3, 2)
        elif key != name:
            weights[name] = value.T if value.ndim == 2 else value
    return weights


def graph(weights: Weights, contract: FsmnVad, form: Form) -> onnx.ModelProto:
    g, caches = Graph(weights), []

    def linear(x: str, name: str) -> str:
        y = g.op("MatMul", x, g.weight(f"{name}.linear.weight"))
        return g.op("Add", y, g.weight(bias)) if (bias := f"{name}.linear.bias") in weights else y

    x = g.op("Mul", g.op("Add", "speech", g.weight("cmvn.shift")), g.weight("cmvn.scale"))
    x = g.op("Relu", linear(linear(x, "in_linear1"), "in_linear2"))
    channels, past = contract.proj_dim, contract.cache_frames
    for layer in range(contract.fsmn_layers):
        now = g.op("Transpose", linear(x, f"fsmn.{layer}.linear"), perm=[0, 2, 1])
        # Time runs along the last axis, which both onnxruntime and the NPU are fastest on.
        before = g.op("Reshape", f"in_cache{layer}", [1, channels, 1, past])
        seen = g.op("Concat", before, g.op("Unsqueeze", now, [2]), axis=3)
        kept = g.op("Slice", seen, [-past], [np.iinfo(np.int32).max], [3])
        caches.append(g.op("Reshape", kept, [1, channels, past, 1]))
        taps = f"fsmn.{layer}.fsmn_block.conv_left.weight"
        dilation = past // (weights[taps].shape[3] - 1)
        memory = g.op("Conv", seen, g.weight(taps), group=channels, dilations=[1, dilation])
        memory = g.op("Transpose", g.op("Squeeze", memory, [2]), perm=[0, 2, 1])
        x = g.op("Relu", linear(memory, f"fsmn.{layer}.affine"))
    scores = g.op("Softmax", linear(linear(x, "out_linear1"), "out_linear2"), axis=2)
    silence = g.op("Reshape", g.op("Slice", scores, [0], [1], [2]), [-1, 1])
    return g.finish(contract.signature(form), [g.op("Sub", 1.0, silence), *caches])
