"""A recipe's model as the reference, and a trial run that completes its contract."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import onnx
from msgspec.structs import replace

from voxport.arrays import Array
from voxport.errors import InputError, first_line
from voxport.exporters.custom.contracts import Custom
from voxport.exporters.custom.declaration import Declaration
from voxport.exporters.custom.interface import Caller, Interface, noise
from voxport.exporters.custom.reading import ModelCallError
from voxport.exporters.onnx_reference import onnx_reference
from voxport.exporters.recipe import ReferenceModel
from voxport.io.cmvn import read_cmvn
from voxport.metadata import onnx_file
from voxport.metadata.contract import Model
from voxport.runtime.runner import FunctionRunner, OnnxRunner, Runner
from voxport.signature import Form, Signature, Tensor


def load(declared: Declaration, weights: Path) -> ReferenceModel:
    interface = declared.interface
    if declared.cmvn:
        vectors = read_cmvn(declared.cmvn, interface.example().shape[-1])
        shortest = [[float(str(value)) for value in vector] for vector in vectors]
        interface = replace(interface, cmvn=msgspec.json.encode(shortest).decode())
    return (_from_module if declared.load else _from_onnx)(declared, interface, weights)


def _from_module(declared: Declaration, interface: Interface, weights: Path) -> ReferenceModel:
    from voxport.exporters import torch_models, tracing
    from voxport.exporters.custom.checkpoint_loading import require_loaded_weights

    assert declared.load
    with require_loaded_weights():
        module = torch_models.require_module(declared.load(weights), "the recipe's load function")
    signature = declared.contract(front_end=interface).signature("single")
    call = torch_models.runner(module)

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            outputs = call(inputs)
        except InputError:
            raise
        except Exception as error:
            given = ", ".join(map(_shown, signature.inputs, inputs, strict=False))
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise ModelCallError(f"{cause}. The model was given {given}") from error
        if len(outputs) != len(signature.outputs):
            states = (f"{t.name} {_text(t.shape)}" for t in signature.outputs[1:])
            wanted = ", ".join([f"{signature.outputs[0].name} {declared.contract.wanted}", *states])
            found = ", ".join(_text(output.shape) for output in outputs)
            raise InputError(f"the recipe's model must return {wanted}, not {found}.")
        return outputs

    runner = FunctionRunner(signature, run)
    contract = _completed(declared, interface, runner)

    def export(form: Form) -> onnx.ModelProto:
        lengths = [0] if contract.is_cut else [interface.npu_samples, interface.npu_samples * 2 + 1]
        examples = [Caller(runner, interface).inputs_for(interface.example(n)) for n in lengths]
        return tracing.trace_any(module, signature, examples)

    return ReferenceModel(contract, run, export, parameters=torch_models.parameters_of(module))


def _from_onnx(declared: Declaration, interface: Interface, path: Path) -> ReferenceModel:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} is no .onnx file, so the recipe needs a load function for it.")
    if (precision := onnx_file.describe(onnx_file.load(path)).precision) != "fp32":
        raise InputError(f"{path} is {precision}, and a recipe's model must be fp32.")
    runner = OnnxRunner(path)
    interface = _named(interface, runner.signature)
    inputs = Caller(runner, interface).inputs_for(interface.example())
    for tensor, given in zip(runner.signature.inputs, inputs, strict=True):
        sizes = zip(tensor.shape, given.shape, strict=False)
        fits = all(isinstance(wanted, str) or wanted == size for wanted, size in sizes)
        if tensor.shape and not (fits and len(tensor.shape) == given.ndim):
            raise InputError(
                f"the model's input {tensor.name} takes {_text(tensor.shape)}, and the recipe "
                f"gives it {_text(given.shape)}."
            )
    return onnx_reference(path, _completed(declared, interface, runner), runner)


def _named(interface: Interface, signature: Signature) -> Interface:
    """With the file's own names for the audio and the outputs."""
    states = [state.name for state in interface.state_tensors()]
    others = [*states, *msgspec.json.decode(interface.extra_inputs or "{}")]
    inputs, outputs = ([t.name for t in side] for side in (signature.inputs, signature.outputs))
    chosen = interface.output_names.split(",") if interface.output_names else outputs
    for side, names, found in (("input", others, inputs), ("output", chosen, outputs)):
        if unknown := [name for name in names if name not in found]:
            tensors = (str(tensor) for tensor in signature.tensors if tensor.name in found)
            raise InputError(f"the model has no {side} {unknown[0]}. It has {', '.join(tensors)}.")
    audio = next((t for t in signature.inputs if t.name not in others and t.shape), None)
    if audio is None:
        raise InputError("the recipe leaves none of the model's inputs for the audio.")
    named = replace(interface, input_name=audio.name, output_names=",".join(chosen))
    x = named.input_for(named.example())
    for tensor in (t for t in signature.inputs if t.name not in (audio.name, *states)):
        named.extra_input(tensor, x)  # a forgotten state is named here
    if len(chosen) != 1 + len(states):
        raise InputError(
            f"the recipe needs {1 + len(states)} of the outputs {', '.join(chosen)}: the scores, "
            "and then each new state. List them in the recipe's outputs."
        )
    return named


def _completed(declared: Declaration, interface: Interface, runner: Runner) -> Custom:
    """The contract, with the width and the rate of the outputs that the model really gives."""
    kind, size = declared.contract, interface.call_samples
    name = interface.output_names.partition(",")[0] or kind.output_name

    def trial(samples: int) -> tuple[int, int]:
        steps = interface.example(samples)
        scores, *new_states = Caller(runner, interface).outputs_for(steps)
        for state, new in zip(interface.state_tensors(), new_states, strict=True):
            if new.shape != state.shape:
                raise InputError(
                    f"the new state {state.name} must be {_text(state.shape)}, like the old one, "
                    f"and the model gives {_text(new.shape)}."
                )
        batch, *shape = np.moveaxis(np.atleast_2d(scores), interface.class_axis, -1).shape
        if batch != 1 or not (found := kind.rows_and_width(tuple(shape), interface.feed)):
            raise InputError(
                f"the output {name} must be {kind.wanted} for {kind.task}, and the model gives "
                f"{_text(scores.shape)}."
            )
        return found

    rows, width = trial(size)
    if interface.feed == "whole":
        least = interface.shortest_samples
        fewer, short_width = trial(least)
        if short_width != width or (fewer < rows) != kind.by_frame:
            raise InputError(
                f"the output {name} must be {kind.wanted} for {kind.task} on whole recordings, and "
                f"the model gives [1,{fewer},{short_width}] for {least} samples and "
                f"[1,{rows},{width}] for {size}. If its classes come first, set class_axis=1."
            )
        shift = round((size - least) / (rows - fewer)) if kind.by_frame else 0
        longest, npu = (max(n - n % (shift or 1), shift) for n in (size, interface.npu_samples))
        interface = replace(interface, frame_samples=longest, npu_samples=npu, output_shift=shift)
    elif rows > 1:
        # A stream's outputs are of its new steps, unless there is one for each step of context too.
        has_all = interface.feed == "windows" or rows == size // interface.step_samples
        shift_of_rows = (size if has_all else interface.frame_samples) / rows
        interface = replace(interface, output_shift=shift_of_rows)
    contract = kind.of(replace(interface, output_width=width), declared.speakers)
    if misfit := contract.misfit(Model(runner, contract).outputs(noise(interface.sample_rate))):
        raise InputError(
            f"the output {name} holds {misfit}. Say what it is in the recipe: scores takes "
            "probabilities, logits or log-probabilities, and multi_label=True unties the classes."
        )
    # As it is read back from a file, so that the two compare equal.
    return kind.from_metadata(contract.metadata())


def _shown(tensor: Tensor, array: Array) -> str:
    return f"{tensor.name} {_text(array.shape)}"


def _text(shape: Sequence[int | str]) -> str:
    return f"[{','.join(map(str, shape))}]"
