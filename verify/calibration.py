"""Real inputs for a quantizer to learn a model's working range from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import soxr

from voxport.arrays import Array
from voxport.metadata.contract import Model
from voxport.runtime.runner import FunctionRunner
from voxport.verify.corpus import Clip, Corpus, as_pcm16
from voxport.verify.error_meters import error_meter
from voxport.verify.recordings import FOR_CALIBRATION

if TYPE_CHECKING:
    import onnx

_SCENE_SECONDS = 10
_EXTREMES, _EXTREME_SECONDS = 6, 6
_SHORT_BATCHES, _SHORT_WINDOWS = len(FOR_CALIBRATION), 16
_WEIGHTS_HEARING_ALL = 32_000_000  # a model with n times as many hears an nth of the speech
_TELEPHONE_RATE, _TELEPHONE_SHARE = 8000, 0.3


def feeds(model: Model, clips: Sequence[Clip]) -> list[Sequence[Array]]:
    """The inputs of every call over `clips`, with the recurrent state that each really meets."""
    seen: list[Sequence[Array]] = []

    def recording(inputs: Sequence[Array]) -> Sequence[Array]:
        seen.append(list(inputs))
        return model.runner.run(inputs)

    recorder = replace(model, runner=FunctionRunner(model.runner.signature, recording))
    for clip in clips:
        clip.run(recorder)
    return seen


def prepare(
    exact: Model, speech: Corpus, weights: int
) -> tuple[list[Sequence[Array]], Callable[[onnx.ModelProto], float]]:
    """The inputs to round the weights on, and a meter of the error of a changed graph."""
    rate, count = exact.contract.sample_rate, exact.contract.calibration_scenes
    mixed, length = scenes(speech, rate, count), _SCENE_SECONDS * rate
    plain = [
        replace(clip, samples=clip.samples[start : start + length])
        for clip in speech.clips
        for start in range(0, len(clip.samples), length)
    ]
    every = -(-weights // _WEIGHTS_HEARING_ALL) or 1
    # The meter runs many times, so it is thinned out more.
    measured = Corpus(speech.name, [*plain[1::2], *mixed[::3]][:: 2 * every - 1])
    return feeds(exact, [*plain, *mixed][::every]), error_meter(exact, measured)


def extremes(exact: Model, speech: Corpus) -> list[Sequence[Array]]:
    """What a fixed range must hold besides: speech that is overdriven or cut by digital silence,
    as a noise gate cuts it, and a telephone's tones, and digital silence itself."""
    rate = exact.contract.sample_rate
    random, length = np.random.default_rng(1), _EXTREME_SECONDS * rate
    seconds, sounds = np.arange(length) / rate, list[Array]()
    for clip in scenes(speech, rate, _EXTREMES):
        voices = clip.samples[:length] / (clip.samples[:length].std() or 1)
        pitches = 2 ** random.uniform(7, np.log2(rate / 4), (2, 1))
        tones = np.sin(2 * np.pi * pitches * seconds).mean(axis=0)
        for sound in (voices, tones) if len(sounds) % 3 == 0 else (voices,):
            is_open = np.sin(2 * np.pi * seconds * random.uniform(0.2, 0.6)) > random.uniform(
                -1, 0.8
            )
            sounds.append(np.clip(sound * is_open * 10 ** random.uniform(-3, 0.5), -1, 1))
    sounds.append(np.zeros(length))
    for size in (round(short * rate) for short in exact.contract.short_calibration_seconds):
        for clip in speech.clips[:_SHORT_BATCHES]:
            starts = np.linspace(0, len(clip.samples) - size, _SHORT_WINDOWS).astype(int)
            sounds.append(clip.samples[starts[:, None, None] + np.arange(size)])
    return feeds(
        exact, [Clip("an extreme", as_pcm16(x), built_in=False, overlap=False) for x in sounds]
    )


def scenes(speech: Corpus, rate: int, count: int) -> list[Clip]:
    """Seeded mixtures of `speech` at other pitches, levels, rooms and bandwidths. Calibrated on a
    few recordings as they are, a model learns their voices and gets worse on all others."""
    random, length = np.random.default_rng(0), _SCENE_SECONDS * rate

    def voice() -> Array:
        source = speech.clips[int(random.integers(len(speech.clips)))].samples
        excerpt = np.roll(source, random.integers(len(source)))[: 2 * length]
        samples = soxr.resample(excerpt, rate, rate * random.uniform(0.55, 1.3))[:length]
        decay = np.exp(-np.arange(rate // 4) / (rate * random.uniform(0.01, 0.06)))
        room = np.r_[1, decay * random.normal(0, random.uniform(0, 0.1), len(decay))]
        spectrum = np.fft.rfft(samples, length) * np.fft.rfft(room, length)
        talking = np.arange(length) < random.uniform(0.2, 1) * length
        heard: Array = np.roll(np.fft.irfft(spectrum, length) * talking, random.integers(length))
        return heard / (heard.std() or 1) * random.uniform(0.2, 1)

    clips = []
    for index in range(count):
        scene = np.sum([voice() for _ in range(random.integers(1, 4))], axis=0)
        scene += random.normal(0, 10 ** random.uniform(-3, -0.7), length)
        if random.random() < _TELEPHONE_SHARE:
            scene = soxr.resample(
                soxr.resample(scene, rate, _TELEPHONE_RATE), _TELEPHONE_RATE, rate
            )
        scene = np.clip(scene * 10 ** random.uniform(-3.7, -0.7), -1, 1)
        clips.append(Clip(f"scene {index}", as_pcm16(scene), built_in=False))
    return clips
