"""A graph from running a PyTorch module, for a model whose graph we do not write by hand."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr

import onnx
import torch

from voxport.arrays import Array
from voxport.errors import VoxportError, first_line
from voxport.exporters.patches import AttributePatch
from voxport.graph import graphs_in, remove_annotations, remove_default_layout
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Signature

log = logging.getLogger(__name__)
_OPSET, _TORCHSCRIPT_OPSET = 18, 17  # the first is the lowest that the current exporter writes
EAGER_SCRIPT = AttributePatch(
    torch.jit,
    "script",
    lambda function: function,
    reason="torch 2.16 removed torch.jit.script, but its own script_if_tracing still calls it "
    "during a trace, and so does NeMo. The functions compute the same in eager mode.",
)


def trace_any(
    module: torch.nn.Module, signature: Signature, examples: Sequence[Sequence[Array]]
) -> onnx.ModelProto:
    """With PyTorch's current exporter, unless its graph fails on one of the `examples`."""
    try:
        model = _exported(module, signature, examples[0])
        runner = OnnxRunner(model.SerializeToString())
        for example in examples:
            runner.run(example)
        return model
    except Exception as error:  # it fails in many ways, as on a GRU over a dynamic length
        log.info("Using the TorchScript exporter: the current one fails (%s)", type(error).__name__)
        return trace(module, signature, examples[0])


def _exported(
    module: torch.nn.Module, signature: Signature, example: Sequence[Array]
) -> onnx.ModelProto:
    arguments, shapes = tuple(map(torch.tensor, example)), torch.export.ShapesCollection()
    for argument, tensor in zip(arguments, signature.inputs, strict=True):
        axes = (axis for axis, size in enumerate(tensor.shape) if isinstance(size, str))
        shapes[argument] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            module,
            arguments,
            dynamo=True,
            verbose=False,
            opset_version=_OPSET,
            input_names=[tensor.name for tensor in signature.inputs],
            output_names=[tensor.name for tensor in signature.outputs],
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
        )
    assert program
    model: onnx.ModelProto = program.model_proto
    remove_annotations(model)  # which also need a newer runtime than the rest
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        remove_default_layout(graph.node)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def trace(
    module: torch.nn.Module, signature: Signature, example: Sequence[Array]
) -> onnx.ModelProto:
    """With the TorchScript exporter. Axes that `signature` names stay dynamic, as far as the
    module's own code lets them."""
    tensors = signature.tensors
    axes = {t.name: {i: s for i, s in enumerate(t.shape) if isinstance(s, str)} for t in tensors}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), EAGER_SCRIPT.apply():
            torch.onnx.export(
                module,
                tuple(map(torch.tensor, example)),
                content := io.BytesIO(),  # type: ignore[arg-type]
                dynamo=False,
                opset_version=_TORCHSCRIPT_OPSET,
                input_names=[tensor.name for tensor in signature.inputs],
                output_names=[tensor.name for tensor in signature.outputs],
                dynamic_axes=axes,
            )
    except (RuntimeError, TypeError, ValueError) as error:
        raise VoxportError(f"PyTorch cannot export the model: {first_line(error)}.") from error
    model = onnx.load_from_string(content.getvalue())
    if len(model.graph.input) + len(model.graph.output) != len(tensors):
        raise VoxportError(f"the model must use and return exactly {', '.join(map(str, tensors))}.")
    return model
