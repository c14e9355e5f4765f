"""Pairing a file's inputs and outputs with its reference's."""

from collections.abc import Sequence

from voxport.arrays import Array
from voxport.runtime.runner import FunctionRunner, Runner
from voxport.signature import Signature, Tensor


def pair_tensors(runner: Runner, reference: Signature) -> tuple[Runner, list[str]]:
    """Return `runner` with its tensors in the reference's order, and notes for the verdict."""
    input_order = _match_names(runner.signature.inputs, reference.inputs)
    output_order = _match_names(reference.outputs, runner.signature.outputs)

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        outputs = runner.run([inputs[index] for index in input_order])
        return [outputs[index] for index in output_order]

    notes = [
        f"its {side} {', '.join(names)} were paired by position, since their names differ"
        for side, actual, expected in (
            ("inputs", runner.signature.inputs, reference.inputs),
            ("outputs", runner.signature.outputs, reference.outputs),
        )
        if (names := [t.name for t in actual if all(t.name != other.name for other in expected)])
    ]
    return FunctionRunner(reference, run), notes


def _match_names(tensors: Sequence[Tensor], candidates: Sequence[Tensor]) -> list[int]:
    """Each tensor's index among `candidates`. Those without a namesake take the rest in order."""
    indices, names = {t.name: i for i, t in enumerate(candidates)}, {t.name for t in tensors}
    unmatched = (index for name, index in indices.items() if name not in names)
    return [indices[t.name] if t.name in indices else next(unmatched) for t in tensors]
