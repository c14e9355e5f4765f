"""Seeded faults, each of which turns a right ONNX file into a wrong one."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import voxport
from voxport.graph import Graph

_STATE = (1, 1, 2)  # of a state that a fault adds


def _insert(model, g, at):
    nodes = [*model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend([*nodes[:at], *g.nodes, *nodes[at:]])
    model.graph.initializer.extend(g.constants.values())


def after(change, output=0):
    """`change` gets a graph, one of the outputs and the first input, and gives a new output."""

    def fault(model):
        g, name = Graph(prefix=f"after{output}."), model.graph.output[output].name
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [f"{name}.right" if old == name else old for old in names]
        g.rename(change(g, f"{name}.right", model.graph.input[0].name), name)
        _insert(model, g, len(model.graph.node))

    return fault


def before(change, place=0):
    def fault(model):
        g, name = Graph(prefix=f"before{place}."), model.graph.input[place].name
        changed = change(g, name)
        for node in model.graph.node:
            node.input[:] = [changed if old == name else old for old in node.input]
        _insert(model, g, 0)

    return fault


def with_state(change):
    """`change` gets the probability and a state of its own, and gives both anew."""

    def fault(model):
        def wrapped(g, p, _):
            p, state = change(g, p, "extra")
            g.rename(state, "new_extra")
            return p

        after(wrapped)(model)
        for values, name in ((model.graph.input, "extra"), (model.graph.output, "new_extra")):
            values.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, _STATE))

    return fault


def weights(name, change):
    def fault(model):
        [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
        values = change(numpy_helper.to_array(tensor), np.random.default_rng(0))
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))

    return fault


def metadata(**changes):
    def fault(model):
        merged = {entry.key: entry.value for entry in model.metadata_props} | changes
        helper.set_model_props(model, {k: v for k, v in merged.items() if v is not None})

    return fault


def dropped(kinds, nth):
    """The nth operator of these kinds passes its input on."""

    def fault(model):
        node = [node for node in model.graph.node if node.op_type in kinds][nth]
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))

    return fault


def affine(scale, shift=0.0, output=0):
    return after(lambda g, y, _: g.op("Add", g.op("Mul", y, float(scale)), float(shift)), output)


def _level(g, x):
    return g.op("ReduceMean", g.op("Abs", x), keepdims=0)


def where_level(kind, level, value):
    """Wrong only where the input's level is Less or Greater than `level`."""
    return after(lambda g, y, x: g.op("Where", g.op(kind, _level(g, x), level), value, y))


def low_pass(taps):
    """Of the waveform's last axis: a moving average, which loses the upper bands."""

    def change(g, x):
        rows = g.op("Reshape", x, [1, 1, -1])
        smooth = g.op("Conv", rows, np.full((1, 1, taps), 1 / taps), auto_pad="SAME_UPPER")
        return g.op("Reshape", smooth, g.op("Shape", x))

    return before(change)


def without_bands(first, last, mels=80):
    kept = ~np.isin(np.arange(mels), range(first, last))
    return before(lambda g, x: g.op("Mul", x, kept.astype(float)))


def _late(g, p, age):
    is_late = g.op("Greater", g.op("ReduceMax", age, keepdims=0), 60 / 0.032)
    return g.op("Where", is_late, g.op("Mul", p, 0.6), p), g.op("Add", age, 1.0)


def _delayed(g, p, last):
    return g.op("Reshape", g.op("ReduceMax", last), [1, 1]), g.op("Expand", p, list(_STATE))


def swap_states(model):
    first, second = model.graph.input[1:3]
    names = {first.name: second.name, second.name: first.name}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]


def shifted(g, y, _):
    """[batch, frames, classes], one frame late."""
    parts = (g.op("Slice", y, [0], [end], [1]) for end in (1, -1))
    return g.op("Concat", *parts, axis=1)


after_a_minute, one_frame_late = with_state(_late), with_state(_delayed)
exponential = after(lambda g, y, _: g.op("Exp", y))
flattened = after(lambda g, y, _: g.op("LogSoftmax", g.op("Mul", y, 0.5), axis=2))


def not_carried(output):
    return affine(0, output=output)


def verdict_of(source, fault, folder, *, fp16=False, **options):
    """Beside a copy of the manifest, by which the reference is found."""
    model = onnx.load(source)
    if fault:
        fault(model)
    if fp16:
        limits = {"min_positive_val": 6e-8, "max_finite_val": 65504.0}
        model = convert_float_to_float16(model, keep_io_types=True, **limits)
    (folder / "manifest.json").write_bytes(source.with_name("manifest.json").read_bytes())
    onnx.save(model, folder / "wrong.onnx")
    return voxport.verify.verify(folder / "wrong.onnx", **options)[0]


def assert_fails(source, fault, cause, folder, *, precision=None, **options):
    verdict = verdict_of(source, fault, folder, fp16=precision == "fp16", **options)
    assert cause in " ".join(verdict.problems), verdict
    assert verdict.precision == (precision or ("int8" if "int8" in source.name else "fp32"))


def assert_tells_other_weights(cli, source, checkpoint, folder):
    """Without the source's hash: a fault fails, and a file with every tensor moved is unchecked."""
    model, path = onnx.load(source), folder / "foreign.onnx"
    metadata(source_sha256=None)(model)
    for output in range(len(model.graph.output)):
        if model.graph.output[output].type.tensor_type.elem_type == TensorProto.FLOAT:
            affine(-1, 1, output)(model)
    onnx.save(model, path)
    assert "other weights" not in cli("verify", path, "--checkpoint", checkpoint, code=1).out
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) > 1:
            weights(tensor.name, lambda x, r: x * r.normal(1, 0.01, x.shape))(model)
    onnx.save(model, path)
    assert "other weights" in cli("verify", path, "--checkpoint", checkpoint, code=2).errors[0]
