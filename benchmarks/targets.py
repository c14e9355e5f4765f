"""OpenVINO's precisions and the ORT format, against onnxruntime's fp32 on one thread."""

import argparse
from functools import partial

import numpy as np

import voxport
from benchmarks import shared
from voxport.arrays import Array
from voxport.build.opening import open_model
from voxport.metadata.contract import Model
from voxport.metadata.parity import percent

BATCH, ROUNDS = 8, 15
TARGETS = [("openvino", "fp32"), ("openvino", "bf16"), ("openvino", "int8"), ("ort", None)]


def subsegments(model: Model, speech: Array) -> dict[str, Array]:
    features = model.contract.front_end.stream().whole(speech)
    batches = {n: features[: BATCH * n].reshape(BATCH, n, -1) for n in (100, 150, 300)}
    return {f"{BATCH} x {n} frames": x - x.mean(axis=1, keepdims=True) for n, x in batches.items()}


def windows(model: Model, speech: Array) -> dict[str, Array]:
    length = model.contract.window_size + (BATCH - 1) * model.contract.window_shift
    return {f"{BATCH} windows": np.ascontiguousarray(speech[None, None, :length])}


MODELS = {
    "campplus": ("model.onnx", subsegments),
    "wespeaker-resnet34": ("model.onnx", subsegments),
    "pyannote-segmentation-3.0": ("model.sequence.onnx", windows),
}


def compare(name: str, given: argparse.Namespace) -> None:
    file, calls_of = MODELS[name]
    path = shared.exported(name, given).folder / file
    models, rows = {"onnxruntime fp32": open_model(path)}, {}
    for target, precision in TARGETS:
        label = f"{target} {precision or 'fp32'}"
        try:
            [verdict] = voxport.convert(target, in_model=path, precision=precision)
        except voxport.VoxportError as error:
            print(f"\n{name}, {label}: {error}")
            continue
        models[label], parity = open_model(verdict.file), verdict.parity[0]
        cosine = parity.min_cosine
        rows[label] = [f"cosine {cosine:.4f}" if cosine else f"{percent(parity.flips)} flips"]

    calls = calls_of(models["onnxruntime fp32"], shared.speech(given, 30))
    for x in calls.values():
        runs = {label: partial(model.runner.run, [x]) for label, model in models.items()}
        shared.in_turns(runs, 1)  # OpenVINO prepares its kernels for each new shape
        seconds = shared.in_turns(runs, ROUNDS)
        for label, cells in rows.items():
            cells.append(f"{seconds['onnxruntime fp32'] / seconds[label]:.2f}x")
    shared.table(name, ["File", "Parity", *calls], ([k, *cells] for k, cells in rows.items()))


if __name__ == "__main__":
    arguments = shared.options(__doc__)
    for model_name in MODELS:
        if arguments.model in (None, model_name):
            compare(model_name, arguments)
