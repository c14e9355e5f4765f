"""A model for the tests: a detector that hears speech in any loud frame."""

import numpy as np

from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import Unpinned
from voxport.signature import Signature, Tensor
from voxport.tasks.vad import RecurrentVad


class Loudness(RecurrentVad, frozen=True, kw_only=True):
    name = "loudness"
    frame_samples: int = 320

    @property
    def frame_size(self):
        return self.frame_samples

    def signature(self, form):
        return Signature((Tensor("x", (1, self.frame_size)),), (Tensor("prob", (1, 1)),))


def load(path):
    from voxport.graph import Graph

    contract, gain = Loudness(), float(path.read_text())

    def export(form):
        g = Graph()
        level = g.op("ReduceMean", g.op("Abs", "x"))
        return g.finish(contract.signature(form), [g.op("Tanh", g.op("Mul", level, gain))])

    def run(inputs):
        return [np.tanh(gain * np.abs(inputs[0]).mean(keepdims=True))]

    return ReferenceModel(contract, run, export)


LOUDNESS = Recipe(
    contract=Loudness, source=Unpinned.of("loudness", "a text file"), load=load, by_name_only=True
)
