"""The tensors and the metadata of PyanNet's files."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from voxport.arrays import Array, Weights
from voxport.metadata.contract import Model
from voxport.runtime.ports import shapes_by_role
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.segmentation import Segmentation

if TYPE_CHECKING:
    import onnx

_TOP_BAND = 0.075  # of the spectrum: from 7.4 kHz up, at 16 kHz
_EMPTY = 0.3  # 10 dB down


class PyanNetContract(Segmentation, frozen=True, kw_only=True):
    name = "pyannote-segmentation-3.0"
    forms = ("single", "sequence")
    sherpa_forms = ("single",)
    sherpa_keys = (
        "sample_rate", "window_size", "receptive_field_size", "receptive_field_shift",
        "num_speakers", "powerset_max_classes", "num_classes",
    )  # fmt: skip

    def signature(self, form: Form) -> Signature:
        shapes: dict[Form, tuple[tuple[int | str, ...], tuple[int | str, ...]]] = {
            "single": (("N", 1, "T"), ("N", "frames")),
            "sequence": ((1, 1, "T"), ("windows", self.frames)),
            "npu": ((1, 1, self.window_size), (1, self.frames)),
        }
        x, y = shapes[form]
        return Signature((Tensor("x", x),), (Tensor("y", (*y, self.num_classes)),))

    @classmethod
    def recognises(cls, signature: Signature, metadata: Mapping[str, str]) -> bool:
        shapes, stock = shapes_by_role(signature), cls()
        if not shapes or shapes.states or len(shapes.audio) != 3:
            return False
        sizes = zip(shapes.audio[1:], (1, stock.window_size), strict=True)
        fits = all(isinstance(size, str) or size == wanted for size, wanted in sizes)
        return fits and signature.outputs[0].shape[2:] == (stock.num_classes,)

    def list_sherpa_obstacles(self) -> list[str]:
        reason = f"powerset_max_classes is {self.powerset_max_classes}, and it supports 1 or 2"
        return [reason] * (self.powerset_max_classes > 2)

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.pyannote import graphs

        return graphs.graph(weights, self, form)

    def run_for_diarization(self, model: Model, windows: Array) -> Array:
        return self.run_windows(model, _with_top_band_refilled(windows))


def _with_top_band_refilled(windows: Array) -> Array:
    """Resamplers empty the top of the spectrum. PyanNet normalises each filter's output, so it
    then hears only leakage there, and can miss a tenth of the speech. Such a window gets a copy of
    the band below, and any other stays as it is."""
    spectra = np.fft.rfft(windows)
    width = round(_TOP_BAND * spectra.shape[1])
    below, highest = spectra[:, -2 * width : -width], spectra[:, -width // 2 :]
    emptied = np.abs(highest).mean(axis=1) < _EMPTY * np.abs(below).mean(axis=1)
    spectra[:, -width:], windows = below, windows.copy()
    windows[emptied] = np.fft.irfft(spectra[emptied], windows.shape[1])
    return windows
