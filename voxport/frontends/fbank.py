"""Kaldi's log mel filterbank, without dither."""

from functools import cache
from math import gcd, log
from typing import Annotated, Literal

import kaldi_native_fbank as knf
import numpy as np
from msgspec import Meta

from voxport.arrays import Array
from voxport.frontends.base import FeatureConfig, FrameStream
from voxport.frontends.spectrum import MelEnergies, frames_of, mel_filters

_PCM16_SCALE = 32768
_FLOOR = np.finfo(np.float32).eps


type Milliseconds = Annotated[float, Meta(ge=1, le=1000)]
type Stacking = Annotated[int, Meta(ge=1, le=64)]
type Window = Literal["hamming", "povey", "hanning", "rectangular", "blackman"]


class FbankConfig(FeatureConfig, frozen=True, kw_only=True):
    """Kaldi's fbank, then low-frame-rate stacking. The defaults are FunASR's, without dither."""

    window_type: Window = "hamming"
    frame_length: Milliseconds = 25
    frame_shift: Milliseconds = 10
    snip_edges: bool = True
    normalize_samples: Literal[0, 1] = 0  # 0: the samples are scaled to 16-bit integers first
    lfr_m: Stacking = 1  # frames in a stack
    lfr_n: Stacking = 1  # frames from one stack to the next

    def __post_init__(self) -> None:
        if self.frame_shift > self.frame_length:
            raise ValueError("its shift is longer than its frame")

    @property
    def window_samples(self) -> int:
        return int(self.sample_rate * self.frame_length * 0.001)

    @property
    def hop_samples(self) -> int:
        return int(self.sample_rate * self.frame_shift * 0.001)

    @property
    def width(self) -> int:
        return self.feat_dim * self.lfr_m

    @property
    def first_centre(self) -> float:
        return (self.window_samples if self.snip_edges else self.hop_samples) / 2

    def samples_for(self, frames: int) -> int:
        return (frames - 1) * self.hop_samples + self.window_samples

    def stream(self) -> FrameStream:
        return FbankStream(self)


class Fbank:
    """Log mel energies, with kaldi-native-fbank's window. That library's own loop
    takes one frame at a time, which is several times slower than NumPy over many."""

    def __init__(self, settings: FbankConfig) -> None:
        options = knf.FbankOptions()
        frame, options.mel_opts.num_bins = options.frame_opts, settings.feat_dim
        frame.samp_freq, frame.window_type = settings.sample_rate, settings.window_type
        frame.frame_length_ms, frame.frame_shift_ms = settings.frame_length, settings.frame_shift
        scale = 1 if settings.normalize_samples else _PCM16_SCALE
        self._window = np.array(knf.FeatureWindowFunction(frame).window, np.float32)
        self._pre_emphasis = np.float32(frame.preemph_coeff)
        self.size, self.hop, self.mels = len(self._window), settings.hop_samples, settings.feat_dim
        self._energies = MelEnergies(_filters(options) * float(scale) ** 2, self._window)
        self._ones = np.ones(self.size // gcd(self.size, self.hop), np.float32)
        self._averager = np.full(self.size, (1 - self._pre_emphasis) / self.size, np.float32)

    def __call__(self, samples: Array) -> Array:
        """[frames, mels]"""
        size, hop, kept = self.size, self.hop, 1 - self._pre_emphasis
        if (count := (len(samples) - size) // hop + 1) <= 0:
            return np.zeros((0, self.mels), np.float32)
        # Removing a frame's mean and pre-emphasis commute, so pre-emphasis is done only once.
        samples = np.ascontiguousarray(samples, np.float32)
        emphasised = np.empty_like(samples)
        emphasised[0] = 0
        np.multiply(samples[:-1], -self._pre_emphasis, out=emphasised[1:])
        emphasised += samples
        frames, block = frames_of(emphasised, count, size, hop), gcd(size, hop)
        sums = frames_of(samples, len(samples) // block, block, block) @ self._averager[:block]
        means = np.correlate(sums, self._ones)[:: hop // block][:count]
        firsts = samples[::hop][:count] * kept - means

        def fill(rows: slice, out: Array) -> None:
            np.subtract(frames[rows], means[rows, None], out=out)
            out[:, 0] = firsts[rows]

        energies = self._energies(count, fill)
        if energies.min() < _FLOOR:  # rarely, and looking is quicker than raising
            np.maximum(energies, _FLOOR, out=energies)
        return np.log(energies, out=energies)


def _filters(options: knf.FbankOptions) -> Array:
    """[bins, mels], rounded at the same steps as torchaudio's, on which the models were trained.
    kaldi-native-fbank's are up to 2e-5 from those, and a SOND can amplify that past the gate."""
    bins, mels = mel_filters(options).shape
    nyquist, single = options.frame_opts.samp_freq / 2, np.float32
    low, high = (1127 * log(1 + hertz / 700) for hertz in (options.mel_opts.low_freq, nyquist))
    edges = single(low) + np.arange(mels + 2, dtype=single) * single((high - low) / (mels + 1))
    hertz = single(nyquist / (bins - 1)) * np.arange(bins - 1, dtype=single)[:, None]
    mel = single(1127) * np.log(1 + hertz / single(700), dtype=float).astype(single)
    widths = np.diff(edges)
    slopes = np.minimum((mel - edges[:-2]) / widths[:-1], (edges[2:] - mel) / widths[1:])
    return np.pad(slopes.clip(0), ((0, 1), (0, 0)))


fbank_of = cache(Fbank)


class Stacker:
    """FunASR's low-frame-rate stacking: `size` frames side by side, every `step` frames. Each stack
    is centred on its frame, and past either end of the recording the nearest frame stands in."""

    def __init__(self, size: int, step: int, width: int) -> None:
        self._size, self._step, self._held = size, step, np.zeros((0, width), np.float32)
        self._first = self._stacks = self.frames = 0

    def push(self, frames: Array, *, last: bool) -> Array:
        size, step = self._size, self._step
        self.frames += len(frames)
        if (size, step) == (1, 1):
            return frames
        held = np.concatenate([self._held, frames]) if len(self._held) else frames
        centres = np.arange(self._stacks * step, self.frames - (0 if last else size // 2), step)
        rows = centres[:, None] + (np.arange(size) - (size - 1) // 2 - self._first)
        stacks: Array = held.take(rows, 0, mode="clip").reshape(len(rows), size * held.shape[1])
        self._stacks += len(rows)
        keep = max(min(self._stacks * step - (size - 1) // 2, self.frames - 1), 0)
        self._held, self._first = held[keep - self._first :], keep
        return stacks


class FbankStream(FrameStream):
    """Fbank frames, stacked and then normalised by `cmvn`, which is a shift and a scale."""

    def __init__(self, settings: FbankConfig, cmvn: Array | None = None) -> None:
        self._settings, self._cmvn, self._fbank = settings, cmvn, fbank_of(settings)
        self._stacker = Stacker(settings.lfr_m, settings.lfr_n, settings.feat_dim)
        self._samples, self._sample_count = np.zeros(0, np.float32), 0
        self._tail = self._samples  # to mirror past the end

    def push(self, block: Array) -> Array:
        size, hop = self._fbank.size, self._fbank.hop
        if not len(block):
            return np.zeros((0, self._settings.width), np.float32)
        samples = np.concatenate([self._samples, block]) if len(self._samples) else block
        was_short, self._sample_count = self._sample_count < size, self._sample_count + len(block)
        if was_short and self._sample_count >= size and not self._settings.snip_edges:
            samples = np.concatenate([samples[: size // 2 - hop // 2][::-1], samples])
        frames = self._fbank(samples)
        self._samples = samples[len(frames) * hop :]
        if not self._settings.snip_edges:
            self._tail = np.concatenate([self._tail, block[-size:]])[-size:]
        return self._stacked(frames, last=False)

    def finish(self) -> Array:
        size, hop = self._fbank.size, self._fbank.hop
        frames = np.zeros((0, self._fbank.mels), np.float32)
        if self._sample_count >= size and not self._settings.snip_edges:
            missing = (self._sample_count + hop // 2) // hop - self._stacker.frames
            frames = self._fbank(np.concatenate([self._samples, self._tail[::-1]]))[:missing]
        return self._stacked(frames, last=True)

    def _stacked(self, frames: Array, *, last: bool) -> Array:
        stacks = self._stacker.push(frames, last=last)
        if self._cmvn is not None:
            stacks += self._cmvn[0]
            stacks *= self._cmvn[1]
        return stacks
