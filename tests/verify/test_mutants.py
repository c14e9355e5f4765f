from itertools import islice

import pytest

from benchmarks.gate_mutants import AUDIO, evaluate_mutants
from tests.support import V4, V6, shared
from voxport.io.finding import find


@pytest.mark.parametrize(("model", "name"), [(V4, "model.int8.onnx"), (V6, "model.onnx")])
def test_gate_fails_every_wrong_mutant(built, model, name):
    recordings = find([shared(path) for path in AUDIO])
    results = [*islice(evaluate_mutants(built(model) / name, recordings), 10)]
    wrong = [result for result in results if result.error_ratio > 1]
    assert len(wrong) >= 3
    assert [result for result in wrong if result.passed] == []
