"""Silero on many streams in one call, beside upstream's file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import shared
from benchmarks.files import PEERS
from voxport.arrays import Array
from voxport.build.opening import open_model
from voxport.exporters.silero import SILERO_V4, SILERO_V6
from voxport.metadata.contract import Model
from voxport.runtime.ports import ports

STREAMS, SECONDS, ROUNDS = (1, 8, 200), 2, 15


def probabilities(model: Model, streams: Array) -> Array:
    """[streams, samples] -> [streams, frames], with one frame of every stream in each call."""
    hop, context = model.contract.frame_size, model.contract.context_size
    tensors, places = model.runner.signature.inputs, ports(model.runner.signature)
    inputs = [np.array(model.contract.sample_rate, np.int64) for _ in tensors]
    for at in places.states:
        inputs[at] = np.zeros((2, len(streams), tensors[at].shape[-1]), np.float32)
    padded, found = np.pad(streams, ((0, 0), (context, 0))), []
    for start in range(0, streams.shape[1] - hop + 1, hop):
        inputs[places.audio] = padded[:, start : start + context + hop]
        outputs = model.runner.run(inputs)
        for at, new in zip(places.states, places.new_states, strict=True):
            inputs[at] = outputs[new]
        found.append(outputs[places.probability])
    return np.hstack(found)


def rows(recipe, peers, speech: Array):
    path, sha256 = peers["upstream's ONNX"]
    files = [replace(recipe.source, path=path, sha256=sha256).locate()]
    files += [Path("build", recipe.name, name) for name in ("model.onnx", "model.int8.onnx")]
    for count in STREAMS:
        streams = np.resize(speech, (count, SECONDS * shared.RATE))
        runs = {file: partial(probabilities, open_model(file), streams) for file in files}
        frames = runs[files[0]]().size
        theirs, *ours = (t / frames * 1e6 for t in shared.in_turns(runs, ROUNDS).values())
        cells = (f"{time:.1f}, {theirs / time:.2f}x" for time in ours)
        yield [f"`{recipe.name}`", str(count), f"{theirs:.1f}", *cells]


if __name__ == "__main__":
    given = shared.options(__doc__)
    audio = shared.speech(given, 60)
    shared.table(
        "Microseconds for each frame of a stream",
        ["Model", "Streams", "Upstream's ONNX", "`model.onnx`", "`model.int8.onnx`"],
        (
            row
            for recipe, _, peers in PEERS
            if recipe in (SILERO_V4, SILERO_V6) and given.model in (None, recipe.name)
            for row in rows(recipe, peers, audio)
        ),
    )
