"""The size of pyannote's RKNN file, with its LSTMs in chunks in three ways."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from benchmarks.rknn_diarization import build_job
from voxport.build.opening import open_model
from voxport.converters.rknn import toolkit
from voxport.graph import Graph, attributes_of, splice, stored_weights
from voxport.metadata.parity import percent
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Signature, Tensor
from voxport.verify import corpus
from voxport.verify.gate import Gate

FRAMES, CHUNK = 589, 31  # 19 chunks
STEPS, KEPT = 62, 8  # what 25 MB has room for on rk3576, and how many of them give outputs


def lstms(graph):
    return {at: node for at, node in enumerate(graph.graph.node) if node.op_type == "LSTM"}


def rewritten(graph, rewrite):
    parts = {at: Graph(prefix=f"part{at}") for at in lstms(graph)}
    for at, node in lstms(graph).items():
        parts[at].rename(rewrite(parts[at], node), node.output[0])
    return splice(graph, parts)


def with_carried_state(g, node):
    outputs, state = [], []
    for x in g.ops("Split", FRAMES // CHUNK, node.input[0], axis=0):
        y, h, c = g.ops("LSTM", 3, x, *node.input[1:4], *state, **attributes_of(node))
        outputs, state = [*outputs, y], ["", h, c]
    return g.op("Concat", *outputs, axis=0)


def overlapping(g, node):
    """The chunks as one batch. Each starts from a zero state, some steps before its own part."""
    starts = np.clip(np.arange(KEPT, FRAMES + KEPT, KEPT) - STEPS, 0, FRAMES - STEPS)
    x = g.op("Gather", g.op("Squeeze", node.input[0], [1]), np.arange(STEPS)[:, None] + starts)
    y = g.op("LSTM", x, *node.input[1:4], **attributes_of(node))
    chunk = (frames := np.arange(FRAMES)) // KEPT
    rows = (frames - starts[chunk]) * len(starts) + chunk
    y = g.op("Gather", g.op("Reshape", y, [STEPS * len(starts), -1]), rows)
    return g.op("Reshape", y, [FRAMES, 1, 1, -1])


def separate_graphs(graph):
    """What comes before the LSTMs, one chunk of each, and what follows them."""
    weights, nodes = stored_weights(graph), [*lstms(graph).values()]
    cut = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(graph)).extract_model
    yield cut(["x"], [nodes[0].input[0]])
    for node in nodes:
        g, (w, r, b) = Graph(), (weights[name] for name in node.input[1:4])
        state = (1, 1, r.shape[2])
        results = g.ops("LSTM", 3, "x", w, r, b, "", "h", "c", **attributes_of(node))
        inputs = Tensor("x", (CHUNK, 1, w.shape[2])), Tensor("h", state), Tensor("c", state)
        outputs = Tensor("y", (CHUNK, *state)), Tensor("new_h", state), Tensor("new_c", state)
        yield g.finish(Signature(inputs, outputs), results)
    after = next(node for node in graph.graph.node if nodes[-1].output[0] in node.input)
    yield cut([after.output[0]], ["y"])


def megabytes(job, python, graphs):
    total = 0
    for graph in graphs:
        with toolkit.compiled(replace(job, graph=graph), python) as build:
            total += len(build.content)
    return f"{total / 1e6:.1f} MB"


def flips(model, graph):
    exact = open_model(model)
    changed = replace(exact, runner=OnnxRunner(graph.SerializeToString()))
    parity = Gate(lambda clip: clip.run(exact)).measure(changed, corpus.quick(exact.contract))
    return percent(parity.flips)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="pyannote's model.onnx")
    model = parser.parse_args().model
    for platform in ("rk3576", "rv1126b"):
        job, python = build_job(model, platform)
        chunked = rewritten(job.graph, with_carried_state)
        if platform == "rk3576":
            print("Flips with carried state:", flips(model, chunked))
            print("Flips with overlap:", flips(model, rewritten(job.graph, overlapping)))
        for name, graphs in {
            "as converted": [job.graph],
            "with carried state, in one file": [chunked],
            "with carried state, in six files": separate_graphs(job.graph),
        }.items():
            print(f"{platform}, {name}: {megabytes(job, python, graphs)}", flush=True)
