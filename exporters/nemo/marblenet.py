"""MarbleNet takes mels or MFCCs, and scores either every frame or a window."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from voxport.arrays import Array
from voxport.frontends.mel import MelConfig, log_mels
from voxport.frontends.mfcc import MfccStream, mfcc
from voxport.metadata.contract import Model
from voxport.runtime.buffers import Framer
from voxport.runtime.drivers import Driver, FeatureDriver, fixed_size
from voxport.runtime.runner import Runner, batched
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.vad import Vad

_STEPS_PER_CALL = 1000
_WINDOWS_PER_CALL = 16


class MarbleNet(Vad, frozen=True, kw_only=True):
    """A VAD that scores each step or, with `segment_ms`, a window that long around it."""

    name = "marblenet"
    front_end: MelConfig = MelConfig()
    subsampling: Annotated[int, Meta(gt=0, le=32)] = 2  # frames in a step
    context_frames: Annotated[int, Meta(ge=0, le=10_000)] = 0  # that a step sees on either side
    segment_ms: Annotated[int, Meta(ge=0, le=10_000)] = 0
    feature_type: Literal["mel", "mfcc", ""] = ""

    @property
    def takes_mfcc(self) -> bool:
        # Release 0.2.0 wrote no `feature_type`: its windows were of MFCCs, and its frames of mels.
        return self.feature_type == "mfcc" if self.feature_type else self.segment_ms > 0

    @property
    def frame_size(self) -> int:
        return self.subsampling * self.front_end.hop_samples

    def signature(self, form: Form) -> Signature:
        mels = self.front_end.feat_dim
        if self.segment_ms:
            batch = 1 if form == "npu" else "N"
            length = self.segment_ms // self.front_end.window_stride_ms + 1
            features = Tensor("audio_signal", (batch, mels, length))
            return Signature((features,), (Tensor("prob", (batch, 1)),))
        fixed = 4 * self.context_frames + 8 * self.subsampling
        frames, steps = (fixed, fixed // self.subsampling) if form == "npu" else ("T", "steps")
        return Signature(
            (Tensor("audio_signal", (1, mels, frames)), Tensor("mask", (1, 1, frames))),
            (Tensor("prob", (steps, 1)),),
        )

    def driver(self, model: Model) -> Driver:
        return (_Windows if self.segment_ms else _frames)(model.runner, self)


def _frames(runner: Runner, contract: MarbleNet) -> Driver:
    """Each call gets as many frames on either side as the network can see, so the result is that
    of one call over the whole recording."""
    stride, context, fixed = contract.subsampling, contract.context_frames, fixed_size(runner, 2)

    def run(frames: Array, new: slice) -> Array:
        x, filling = frames.T[None], ((0, 0), (0, 0), (0, max(fixed - len(frames), 0)))
        [prob] = runner.run([np.pad(x, filling), np.pad(np.ones_like(x[:, :1]), filling)])
        return prob.reshape(-1, 1)[new.start // stride : -(-new.stop // stride)]

    most = fixed - 2 * context if fixed else _STEPS_PER_CALL * stride
    # With less new than context, most of a call would be work done twice.
    least = most if fixed else context // 2 + stride
    stream = MfccStream(contract.front_end) if contract.takes_mfcc else contract.front_end.stream()
    return FeatureDriver(stream, run, least, most, context, context, stride)


class _Windows:
    """A window is centred on each frame."""

    def __init__(self, runner: Runner, contract: MarbleNet) -> None:
        self._runner, self._contract, hop = runner, contract, contract.frame_size
        size = contract.segment_ms * contract.sample_rate // 1000
        self._margin = np.zeros((size - hop) // 2, np.float32)
        self._framer = Framer(size, hop, _WINDOWS_PER_CALL, lead_in=len(self._margin), eager=True)
        self._heard = False

    def push(self, block: Array) -> Iterator[Array]:
        self._heard |= bool(len(block))
        return map(self._run, self._framer.push(block))

    def finish(self) -> Iterator[Array]:
        return map(self._run, self._framer.whole(self._margin) if self._heard else ())

    def _run(self, chunk: Array) -> Array:
        extract = mfcc if self._contract.takes_mfcc else log_mels
        features = extract(self._framer.cut(chunk), self._contract.front_end)
        return batched(self._runner, features).reshape(-1, 1)
