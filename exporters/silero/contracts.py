"""The tensors and the metadata of Silero VAD's files."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

from msgspec.structs import replace

from voxport.arrays import Positive, Weights
from voxport.runtime.ports import shapes_by_role
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.vad import RecurrentVad

if TYPE_CHECKING:
    import onnx

# onnxruntime checks no shape against a scalar's, so callers can pass it as [1] too.
_RATE = Tensor("sr", (), "int64")
_BATCH = "batch"
_ROWS: dict[Form, int | str] = {"single": _BATCH, "sequence": "frames", "npu": 1}


class _Silero(RecurrentVad, frozen=True, kw_only=True):
    forms = ("single", "sequence")
    other_rates = (8000,)
    frame_samples: Literal[256, 512] = 512  # 32 ms

    @property
    def frame_size(self) -> int:
        return self.frame_samples

    def at_rate(self, rate: int) -> Self:
        return replace(RecurrentVad.at_rate(self, rate), frame_samples=rate * 32 // 1000)

    def sherpa_signature(self, found: Signature) -> Signature:
        return self.signature("single")

    def _with_h_and_c(self, form: Form, layers: int, hidden: int) -> Signature:
        rows, state = _ROWS[form], (layers, _BATCH if form == "single" else 1, hidden)
        audio = Tensor("x", (rows, self.context_size + self.frame_size))
        return Signature(
            (audio, Tensor("h", state), Tensor("c", state)),
            (Tensor("prob", (rows, 1)), Tensor("new_h", state), Tensor("new_c", state)),
        )


def _state_sizes(signature: Signature) -> list[tuple[int | str, ...]]:
    """The states' shapes without their batch axis, for a network on [batch, samples]."""
    shapes = shapes_by_role(signature)
    if not shapes or len(shapes.audio) != 2:
        return []
    return [shape[::2] for shape in shapes.states if len(shape) == 3]


class SileroV4(_Silero, frozen=True, kw_only=True):
    name = "silero-vad-v4"
    sherpa_forms = ("single", "npu")
    version: int = 4
    h_shape: str = "2,1,64"
    c_shape: str = "2,1,64"

    def signature(self, form: Form) -> Signature:
        layers, _, hidden = map(int, self.h_shape.split(","))
        ours = self._with_h_and_c(form, layers, hidden)
        if form != "single" or not self.is_at_other_rate:
            return ours
        # Our names are those of sherpa-onnx, which runs only at 16 kHz. These are upstream's.
        (x, h, c), names = ours.inputs, ("output", "hn", "cn")
        outputs = (Tensor(name, t.shape) for name, t in zip(names, ours.outputs, strict=True))
        return Signature((Tensor("input", x.shape), _RATE, h, c), tuple(outputs))

    def sherpa_signature(self, found: Signature) -> Signature:
        """sherpa-onnx takes two sets of names: ours, and upstream's, which has `sr`."""
        if len(found.inputs) != 4:
            return self.signature("single")
        inputs = Tensor("input", ()), _RATE, Tensor("h", ()), Tensor("c", ())
        return Signature(inputs, tuple(Tensor(name, ()) for name in ("output", "hn", "cn")))

    @classmethod
    def recognises(cls, signature: Signature, metadata: Mapping[str, str]) -> bool:
        return _state_sizes(signature) == [(2, 64)] * 2

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.silero import v4

        return v4.graph(weights, self, form)


class SileroV6(_Silero, frozen=True, kw_only=True):
    name = "silero-vad-v6"
    sherpa_forms = ("single",)
    version: int = 6
    hidden_size: Positive = 128

    @property
    def context_size(self) -> int:
        return self.frame_size // 8

    def signature(self, form: Form) -> Signature:
        if form != "single":
            return self._with_h_and_c(form, 1, self.hidden_size)
        state = (2, _BATCH, self.hidden_size)
        audio = Tensor("input", (_BATCH, self.context_size + self.frame_size))
        return Signature(
            (audio, Tensor("state", state), _RATE),
            (Tensor("output", (_BATCH, 1)), Tensor("stateN", state)),
        )

    @classmethod
    def recognises(cls, signature: Signature, metadata: Mapping[str, str]) -> bool:
        return _state_sizes(signature) in ([(2, 128)], [(1, 128)] * 2)

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.silero import v6

        return v6.graph(weights, self, form)
