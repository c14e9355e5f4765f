"""The audio that files are checked on, and the other audio that they are calibrated on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import overload

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io.recording import Recording
from voxport.metadata.contract import Contract, Model
from voxport.verify.recordings import FOR_CALIBRATION, built_in_recording
from voxport.verify.spool import Spool

BUILT_IN, QUICK, NON_SPEECH = "built-in", "quick", "non-speech"
BUILT_IN_NAMES = (BUILT_IN, QUICK, NON_SPEECH)
PCM16_STEPS = 2**15
_SAMPLE_BYTES = 4
_MAX_CLIP_SECONDS = 360
_LONG_RUN = ("tst00", "sample", "trn09", "trn04")
_CLIPPING_GAIN = 8  # over full scale
_NOISE_DB = -15
_REVERBERATION_SECONDS = 0.6
_LIVE_BLOCK_SECONDS = 0.1
_NON_SPEECH_SECONDS = 2
_BRIEF_SECONDS = (23, 10, 7.77, 4.015, 0.51, 2.025)


@dataclass(frozen=True, eq=False)
class Clip:
    name: str
    samples: Array  # a recording [T], or ready-made windows [N, 1, T]
    start: float = 0.0  # seconds into the recording that it was cut from
    built_in: bool = True
    overlap: bool = True  # for a model with windows: one at every hop, or end to end
    live: bool = False  # whether a file gets it in short blocks, so that its states matter more

    def run(self, model: Model) -> Array:
        if not (self.live and self.overlap):
            return model.outputs(self.samples, overlap=self.overlap)
        driver, size = (
            model.contract.driver(model),
            round(_LIVE_BLOCK_SECONDS * model.contract.sample_rate),
        )
        blocks = np.split(self.samples, range(size, len(self.samples), size))
        return np.concatenate([*chain.from_iterable(map(driver.push, blocks)), *driver.finish()])


@dataclass(frozen=True)
class Corpus:
    name: str
    clips: Sequence[Clip]

    def end_to_end(self) -> Corpus:
        """With each sample in one window only."""
        return Corpus(self.name, [replace(clip, overlap=False) for clip in self.clips])


def as_pcm16(samples: Array) -> Array:
    """As a sound card delivers it. Resampled or decoded to floats, the empty bands hold only
    rounding noise, and a model that takes their logarithm would amplify it."""
    rounded: Array = (np.rint(samples * PCM16_STEPS) / PCM16_STEPS).astype(np.float32)
    return rounded


def _read(name: str, rate: int, start: int = 0, seconds: int = 30) -> Array:
    # In float64, so that every version of NumPy gives the same samples and finds them cached.
    samples = Recording(built_in_recording(name)).read(rate).astype(float)
    return samples[start * rate :][: seconds * rate]


@cache
def _conditions(rate: int) -> tuple[Clip, ...]:
    random = np.random.default_rng(0)
    far, clipped = _read("trn06", rate, 8, 20), _read("tst00", rate, 10, 15)
    noisy, quiet = _read("sample", rate, 4, 15), _read("sample", rate, 4, 20)
    # The echoes fall by 60 dB over the reverberation time, and carry more than the direct sound.
    room = 10 ** np.linspace(0, -3, round(_REVERBERATION_SECONDS * rate))
    room *= random.standard_normal(len(room))
    room[0] = 0.7 * np.linalg.norm(room)
    far = np.fft.irfft(np.fft.rfft(far, 2 * len(far)) * np.fft.rfft(room, 2 * len(far)))[: len(far)]
    far = far / far.std() * 0.01 + random.normal(0, 5e-4, len(far))
    noise = random.standard_normal(len(noisy)) * noisy.std() * 10 ** (_NOISE_DB / 20)
    clipped = np.clip(clipped * _CLIPPING_GAIN / np.abs(clipped).max(), -1, 1)
    return (
        Clip("the long run", as_pcm16(np.concatenate([_read(name, rate) for name in _LONG_RUN]))),
        Clip("tst01.wav", as_pcm16(_read("tst01", rate, 15, 15)), 15, live=True),
        Clip("sample.wav at -40 dB", as_pcm16(quiet * 0.01), 4),
        Clip("sample.wav with noise", as_pcm16(noisy + noise), 4, live=True),
        Clip("tst00.wav clipped", as_pcm16(clipped), 10),
        Clip("trn06.wav from afar", as_pcm16(far), 8, live=True),
    )


def built_in(contract: Contract) -> Corpus:
    return Corpus(BUILT_IN, _conditions(contract.sample_rate))


def built_in_for(model: Model) -> Corpus:
    """With other batch sizes and lengths than one window, where the file takes them."""
    clips, rate = [*built_in(model.contract).clips], model.contract.sample_rate
    signature = model.runner.signature
    # In a recipe's ONNX file, the audio need not be the first input.
    has_length = any(isinstance(size, str) for x in signature.inputs for size in x.shape[1:])
    shapes = model.contract.test_shapes(signature) if has_length else []
    if not (has_length or signature.inputs[0].is_static) and model.contract.window_samples:
        shapes = [(3, 1, model.contract.window_samples)]  # only the batch size is dynamic
    for shape in shapes:
        name = f"tst00.wav as {list(shape)}" if shape[1:] else f"{shape[0] / rate:g} s of tst00.wav"
        clips.append(Clip(name, np.resize(clips[0].samples, shape)))
    return Corpus(BUILT_IN, clips)


def quick(contract: Contract) -> Corpus:
    """Plain, quiet and clipped speech, short enough for a slow simulator."""
    rate, (_, _, quiet, _, clipped, _) = contract.sample_rate, built_in(contract).clips
    parts = [Clip("trn04.wav", as_pcm16(_read("trn04", rate, 13)), 13), quiet, clipped]
    lengths = (contract.quick_length(index, len(parts)) for index in range(len(parts)))
    cut = (replace(c, samples=np.resize(c.samples, n)) for c, n in zip(parts, lengths, strict=True))
    return Corpus(QUICK, [*cut])


def brief(contract: Contract) -> list[Corpus]:
    """Few outputs, for a reference that stores them: each condition at a length of its own."""
    clips, rate = built_in(contract).clips, contract.sample_rate
    pairs = zip(clips, _BRIEF_SECONDS, strict=True)
    whole = [
        replace(c, samples=c.samples[None, None, : round(s * rate)], live=False) for c, s in pairs
    ]
    parts = [replace(clip, name=f"subsegments of {clip.name}") for clip in quick(contract).clips]
    return [Corpus(QUICK, [*whole, *parts]), non_speech(contract)]


def non_speech(contract: Contract) -> Corpus:
    length = max(contract.window_samples, _NON_SPEECH_SECONDS * contract.sample_rate)
    hiss = np.random.default_rng(0).normal(0, 2 / PCM16_STEPS, length)
    tone = 0.999 * np.sin(2 * np.pi * 997 * np.arange(length) / contract.sample_rate) + hiss
    sounds = {"digital silence": np.zeros(length), "near-silence": hiss, "a full-scale tone": tone}
    return Corpus(NON_SPEECH, [Clip(name, as_pcm16(x)) for name, x in sounds.items()])


@dataclass(frozen=True)
class ClipsOnDisk(Sequence[Clip]):
    """Each is read when it is asked for, so that memory does not grow with the audio."""

    readers: Sequence[Callable[[], Clip]]

    def __len__(self) -> int:
        return len(self.readers)

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> list[Clip]: ...
    def __getitem__(self, index: int | slice) -> Clip | list[Clip]:
        if isinstance(index, slice):
            return [read() for read in self.readers[index]]
        return self.readers[index]()


def recorded(recordings: Sequence[Recording], contract: Contract) -> list[Corpus]:
    """The user's own recordings as a corpus, if there are any. They are decoded once, and a long
    one is several clips of equal length."""
    if not recordings:
        return []
    spool, rate, readers = Spool(), contract.sample_rate, list[Callable[[], Clip]]()

    def read(name: str, seconds: float, byte: int, length: int) -> Clip:
        return Clip(name, spool.read(byte, (length,), np.float32), seconds, built_in=False)

    for recording in recordings:
        first = spool.size
        for block in recording.blocks(rate):
            spool.append(as_pcm16(block))
        if not (length := (spool.size - first) // _SAMPLE_BYTES):
            raise InputError(f"{recording} holds no samples.")
        name, count = Path(str(recording)).name, -(-length // (_MAX_CLIP_SECONDS * rate))
        for start, end in pairwise(length * part // count for part in range(count + 1)):
            seconds, byte = recording.offset + start / rate, first + start * _SAMPLE_BYTES
            readers.append(partial(read, name, seconds, byte, end - start))
    return [Corpus("audio", ClipsOnDisk(readers))]


def for_gate(model: Model, own: Sequence[Corpus] = ()) -> list[Corpus]:
    corpora = [built_in_for(model), *own, non_speech(model.contract)]
    length = model.contract.get_fixed_length(model.runner.signature)
    return [_cut_into_windows(corpus, length) for corpus in corpora] if length else corpora


def _cut_into_windows(corpus: Corpus, length: int) -> Corpus:
    def read_windows(index: int) -> Clip:
        clip = corpus.clips[index]
        shape = max(clip.samples.size // length, 1), 1, length
        return replace(clip, samples=np.resize(clip.samples, shape), live=False)

    readers = [partial(read_windows, index) for index in range(len(corpus.clips))]
    return Corpus(corpus.name, ClipsOnDisk(readers))


def for_calibration(contract: Contract, own: Sequence[Corpus] = ()) -> Corpus:
    """Built-in voices that the gate never hears, and the first half of the user's recordings."""
    rate = contract.sample_rate
    clips = [Clip(f"{name}.wav", as_pcm16(_read(name, rate))) for name in FOR_CALIBRATION]
    return Corpus("calibration", [*clips, *split(own, rate)[0].clips]).end_to_end()


def split(corpora: Sequence[Corpus], rate: int, max_seconds: int = 300) -> tuple[Corpus, Corpus]:
    """Speech to choose settings on, and other speech to confirm them on: what comes before and
    after the middle of each clip. Beyond `max_seconds` a side, it is thinned out evenly."""
    before: list[Clip] = []
    after: list[Clip] = []
    for corpus in corpora:
        shapes = (clip.samples.shape for clip in corpus.clips)
        places = [at for at, shape in enumerate(shapes) if len(shape) == 1 and shape[0] > 1]
        places = places[:: -(-len(places) * 15 // max_seconds) or 1]
        for clip in (corpus.clips[at] for at in places):
            middle = len(clip.samples) // 2
            length = min(middle, max_seconds * rate // len(places))
            for side, start in ((before, middle - length), (after, middle)):
                samples = clip.samples[start : start + length].copy()  # a view would keep it all
                side.append(Clip(clip.name, samples, clip.start + start / rate, clip.built_in))
    return Corpus("selection", before), Corpus("held-out", after)
