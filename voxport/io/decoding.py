"""Audio files and the sound of videos, on their container's clock, through FFmpeg's libraries."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile
from pathlib import Path

import av
import av.filter
import numpy as np
from av.container import InputContainer

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io.containers import BLOCK_VALUES, CONTAINERS, MAX_CHANNELS, Sound

# These hold no timestamps. FFmpeg seeks in them by arithmetic, which is right only for PCM.
_WITHOUT_TIMESTAMPS = ("aiff", "au", "caf", "w64", "wav")
_BARE_STREAMS = ("aac", "ac3", "amr", "dts", "eac3", "mp3")
# FFmpeg may only guess the length of these, from their size or their last timestamp.
_WITHOUT_LENGTH = (*_BARE_STREAMS, "mpeg", "mpegts")
_PRE_ROLL_SECONDS = 2.0  # a decoder needs some audio before the point that is wanted
_JITTER_SECONDS = 0.03  # timestamps are rounded, and a live recorder's wander
_JUMP_SECONDS = 1.0
type _OnLoss = Callable[[float], None]

# Only some demuxers take `max_size`, and the demuxer is not known before the file is open.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)


@contextmanager
def decoded(path: Path, start: float, on_loss: _OnLoss) -> Iterator[Sound]:
    """The file's main audio track, from somewhere before `start`. Audio that is lost or damaged
    becomes silence, and `on_loss` is called with its time."""
    options = {
        "format_whitelist": ",".join(CONTAINERS),
        "max_probe_packets": "1",
        # Large WAV packets are quicker to read, but FFmpeg scans all of the first for a codec.
        "max_size": str(np.clip(path.stat().st_size // 32, 1 << 12, 1 << 18)),
    }
    try:
        with av.open(path, container_options=options) as file:
            stream = file.streams.best("audio")
            if not isinstance(stream, av.AudioStream):
                raise InputError(f"{path} has no audio track.")
            if stream.cctx is None:
                raise InputError(f"cannot decode {path}: FFmpeg does not know its codec.")
            if (channel_count := stream.cctx.channels) > MAX_CHANNELS:
                raise InputError(
                    f"{path} has {channel_count} channels; the limit is {MAX_CHANNELS}."
                )
            yield _Track(file, stream, on_loss).sound(start - _PRE_ROLL_SECONDS)
    except av.FFmpegError as error:
        raise InputError(f"cannot decode {path}: {error.strerror}.") from error


class _Track:
    def __init__(self, file: InputContainer, stream: av.AudioStream, on_loss: _OnLoss) -> None:
        self._file, self._stream, self._on_loss = file, stream, on_loss
        self._origin = (file.start_time or 0) / av.time_base
        self._now = 0.0  # where the last frame ended
        self._stated_end = None
        if file.format.name not in _WITHOUT_LENGTH and file.duration:
            self._stated_end = file.duration / av.time_base

    def sound(self, start: float) -> Sound:
        frames = self._frames(self._packets(start) if start > 0 else self._file.demux(self._stream))
        if start > 0:  # the first timestamps after a seek can be off
            settled = self._origin + start + _PRE_ROLL_SECONDS / 2
            frames = dropwhile(lambda f: (f.time or 0) + f.samples / f.rate < settled, frames)
        if (head := next(frames, None)) is None:
            return Sound(self._stream.cctx.rate, iter(()))
        # A video's sound can start after its picture.
        first = max(round(((head.time or 0) - self._origin) * head.rate), 0)
        seconds = self._file.duration / av.time_base if self._file.duration else None
        return Sound(head.rate, self._blocks(head, frames, first), first, seconds)

    def _packets(self, start: float) -> Iterator[av.Packet[av.AudioStream]]:
        file, stream, self._now = self._file, self._stream, start
        if file.format.name not in _WITHOUT_TIMESTAMPS or str(stream.name).startswith("pcm_"):
            with suppress(av.FFmpegError):  # then the packets before are skipped one by one
                file.seek(round((self._origin + start) * av.time_base))
        wanted = (self._origin + start) / (stream.time_base or 1)
        return dropwhile(
            lambda p: p.size and (p.pts is None or p.pts + (p.duration or np.inf) < wanted),
            file.demux(stream),
        )

    def _frames(self, packets: Iterator[av.Packet[av.AudioStream]]) -> Iterator[av.AudioFrame]:
        """As a player does, this goes on after a bad packet, and up to where reading fails."""
        failure, rate, drift = None, 0, 0
        is_bare = self._file.format.name in _BARE_STREAMS
        try:
            for packet in packets:
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    failure, frames = error, []
                    self._on_loss(self._now)
                for frame in frames:
                    rate = rate or frame.rate
                    # FFmpeg may count a bare stream's time as if it kept its first rate.
                    if is_bare and frame.pts is not None and frame.time_base:
                        frame.pts += drift
                        if frame.rate != rate and packet.duration:
                            duration = frame.samples // (frame.rate * frame.time_base)
                            drift += duration - packet.duration
                    yield frame
        except av.FFmpegError as error:
            failure = error
            self._on_loss(self._now)
        if failure and not rate:
            raise failure

    def _blocks(
        self, head: av.AudioFrame, rest: Iterator[av.AudioFrame], position: int
    ) -> Iterator[Array]:
        """A new resampler takes over at each change of format, and at each jump of the clock."""
        channels, self._now = head.layout.nb_channels, position / head.rate
        shift, resampler = self._now - (head.time or 0), _Resampler(head, head)
        for frame in chain([head], rest):
            gap = 0.0 if frame.time is None else frame.time + shift - self._now
            # Where recordings were joined the clock starts anew, and damage can set it to anything.
            if abs(gap) > _JUMP_SECONDS and not 0 < gap < (self._stated_end or np.inf) - self._now:
                shift, gap, restart = shift - gap, 0, True
            else:
                restart = gap > _JUMP_SECONDS or not resampler.takes(frame)
            if gap > _JITTER_SECONDS:
                self._on_loss(self._now)
            if restart:
                yield from resampler.push(None)
                position += resampler.samples
                # FFmpeg would hold all of a long silence in memory at once.
                while (missing := round((self._now + gap) * head.rate) - position) > 0:
                    yield (silence := np.zeros((min(missing, head.rate), channels), np.float32))
                    position += len(silence)
                resampler = _Resampler(frame, head)
            self._now += gap + frame.samples / frame.rate
            yield from resampler.push(frame)
        # A picture may outlast the sound, so only a file of one stream shows that it was cut off.
        if len(self._file.streams) == 1 and self._now + _JUMP_SECONDS < (self._stated_end or 0):
            self._on_loss(self._now)
        yield from resampler.push(None)


class _Resampler:
    """FFmpeg's filter that pads and trims frames to their timestamps, and here also gives them the
    rate and the channels of the recording's first frame."""

    def __init__(self, first: av.AudioFrame, wanted: av.AudioFrame) -> None:
        self._format, self._channels = _format_of(first), wanted.layout.nb_channels
        self.samples = 0
        options = f"{wanted.rate}:osf=flt:async=1:min_hard_comp={_JITTER_SECONDS}"
        graph = self._graph = av.filter.Graph()
        # FFmpeg would start a thread for each core, which takes longer than decoding a short clip.
        graph.threads = 1
        self._source = graph.add_abuffer(
            sample_rate=first.rate,
            format=first.format.name,
            layout=first.layout.name,
            time_base=first.time_base,
        )
        self._sink = graph.add("abuffersink")
        graph.link_nodes(self._source, graph.add("aresample", options), self._sink).configure()
        graph.set_audio_frame_size(BLOCK_VALUES // self._channels)

    def takes(self, frame: av.AudioFrame) -> bool:
        return _format_of(frame) == self._format

    def push(self, frame: av.AudioFrame | None) -> Iterator[Array]:
        self._source.push(frame)
        while True:
            try:
                block = self._sink.pull()
            except av.BlockingIOError, av.EOFError:
                return
            assert isinstance(block, av.AudioFrame)
            self.samples += block.samples
            channels, plane = block.layout.nb_channels, memoryview(block.planes[0])
            values: Array = np.ndarray((block.samples, channels), np.float32, plane)
            if channels != self._channels:  # FFmpeg's own mix would change the level
                values = values.mean(axis=1, keepdims=True).repeat(self._channels, axis=1)
            yield values


def _format_of(frame: av.AudioFrame) -> tuple[object, ...]:
    return frame.rate, frame.format.name, frame.layout.name
