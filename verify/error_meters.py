"""How far a changed graph is from the exact one, to rank layers or to check an unknown model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from voxport.arrays import Array
from voxport.errors import GateError
from voxport.metadata.contract import Model
from voxport.metadata.parity import MAX_RELATIVE_ERROR, Precision
from voxport.runtime.runner import OnnxRunner, Runner
from voxport.verify.corpus import Corpus
from voxport.verify.gate import Gate
from voxport.verify.verdict import Verdict

if TYPE_CHECKING:
    import onnx


def error_meter(exact: Model, corpus: Corpus) -> Callable[[onnx.ModelProto], float]:
    """Scores a changed graph by the share of `exact`'s decisions that it is expected to flip.

    That is its mean error: the chance that a threshold falls between the two probabilities.
    Counting the flips themselves would be too coarse, on a few minutes of speech, to rank layers.
    """
    expected = {clip: clip.run(exact) for clip in corpus.clips}

    def error_of(graph: onnx.ModelProto) -> float:
        changed = replace(exact, runner=OnnxRunner(graph.SerializeToString()))
        try:
            return Gate(expected.__getitem__).measure(changed, corpus).mean_error
        except GateError:
            return 1.0

    return error_of


def relative_error(runner: Runner, reference: Runner, feeds: Sequence[Sequence[Array]]) -> float:
    """Of the worst output: the size of its error over its own size, across all `feeds`."""
    squares = np.zeros((2, len(reference.signature.outputs)))
    for feed in feeds:
        for place, pair in enumerate(zip(reference.run(feed), runner.run(feed), strict=True)):
            wanted, actual = (array.astype(float).ravel() for array in pair)
            if wanted.size != actual.size:
                return np.inf
            squares[:, place] += np.square(actual - wanted).sum(), np.square(wanted).sum()
    errors = np.sqrt(squares[0] / np.maximum(squares[1], 1e-30))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def tensor_meter(
    exact: Runner, feeds: Sequence[Sequence[Array]]
) -> Callable[[onnx.ModelProto], float]:
    """As `error_meter`, for a model whose decisions we do not know."""
    return lambda graph: relative_error(OnnxRunner(graph.SerializeToString()), exact, feeds)


def check_tensors(file: Path, precision: Precision, error: float) -> Verdict:
    """For a model whose decisions we do not know."""
    verdict = Verdict(file=file, precision=precision, relative_error=error)
    if error > (limit := MAX_RELATIVE_ERROR[precision]):
        verdict.fail(
            "error", f"is off by {error:.2%} of its outputs' size (limit {limit * 100:g}%)"
        )
    return verdict
