"""What `vad` and `diarize` share: one pass over each recording, and where its results go."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.batch.corpus_run import CorpusRun, Outcome
from voxport.batch.result_cache import is_result
from voxport.errors import InputError
from voxport.io import plots
from voxport.io.channels import EACH, Channel, Copies, channel_name
from voxport.io.clips import is_clip_in, save_clip
from voxport.io.finding import Audio, find, is_one
from voxport.io.formats import FOR_ONE_RECORDING, SUFFIXES, Writer
from voxport.io.recording import Recording
from voxport.pipelines.streaming import AtRate, StreamingPipeline
from voxport.pipelines.vad import VadPipeline
from voxport.runtime.buffers import AudioBuffer
from voxport.spans import Cue, Segment, Turn, Word, moved
from voxport.storage import prepare_output
from voxport.threads import single_threaded_numpy

log = logging.getLogger(__name__)
type _Plan = Callable[[], StreamingPipeline[Any]]
_LATE_CUE_SECONDS = 1


class _Track:
    """A pipeline on a recording's mono samples, or on one channel, which is then the `speaker`."""

    def __init__(
        self, plan: _Plan, recording: Recording, rate: int, clips: Path | None, speaker: str = ""
    ) -> None:
        self._inner, self._recording, self._clips, self._speaker = plan(), recording, clips, speaker
        self.pipeline, self._buffer = AtRate(self._inner, rate), AudioBuffer(rate)
        self._identity = recording.identity() if clips else ""
        self.saved: list[Path] = []

    def push(self, block: Array) -> list[Any]:
        if self._clips:
            self._buffer.push(block)
        return self._settled(self.pipeline.push(block))

    def finish(self) -> list[Any]:
        return self._settled(self.pipeline.finish())

    def _settled(self, closed: list[Any]) -> list[Any]:
        if self._speaker:
            closed = [Turn(span.start, span.end, self._speaker) for span in closed]
        if self._clips and isinstance(self._inner, VadPipeline):
            save = partial(save_clip, self._clips, self._recording, self._identity, self._buffer)
            self.saved += map(save, closed)
            self._buffer.forget_before(self._inner.undecided_from)
        at = self._recording.offset
        return [moved(span, span.start + at, span.end + at) for span in closed]


@dataclass(frozen=True)
class DetectionJob:
    """The work on one recording. Its repr is part of the key of the cached result."""

    pipeline: _Plan
    format: str
    plot: Path | None
    plot_is_folder: bool
    clips: Path | None
    by_rate: Mapping[int, _Plan]  # in place of `pipeline`
    needs_separate_channels: bool

    def __call__(
        self, recording: Recording, on_spans: Callable[[list[Any]], None] = lambda spans: None
    ) -> Outcome:
        """The value is the spans or the cues, and the number of speakers that were found."""
        cues = _cues(recording)  # first, so that a bad transcript costs no wait
        tracks: list[_Track] = []
        spans: list[Any] = []
        with single_threaded_numpy(), recording.opened() as (rate, blocks):
            envelope = plots.Envelope(rate) if self.plot else None
            for closed in self._detected(recording, rate, blocks, tracks, envelope):
                spans += closed
                on_spans(closed)
        spans.sort()
        seconds = tracks[0].pipeline.seconds if tracks else 0
        extent = Segment(recording.offset, recording.offset + seconds)
        rows = spans if cues is None else _attributed(cues, spans, recording, extent.end)

        writer = Writer(text := io.StringIO(), self.format, by_channel=recording.channel == EACH)
        writer.write(recording.name, rows)
        writer.close()
        pictures = {}
        if self.plot and envelope:
            path = self.plot / f"{recording.name}.png" if self.plot_is_folder else self.plot
            figure = plots.timeline(recording.name, envelope.columns(), extent, spans)
            pictures[path] = plots.rendered(figure, path.suffix)
        speakers = len({span.speaker for span in spans if isinstance(span, Turn)})
        saved = [path for track in tracks for path in track.saved]
        return Outcome((rows, speakers), text.getvalue().encode(), pictures, saved)

    def _detected(
        self,
        recording: Recording,
        rate: int,
        blocks: Iterator[Array],
        tracks: list[_Track],
        envelope: plots.Envelope | None,
    ) -> Iterator[list[Any]]:
        """The spans as they close. It fills `tracks` once the first block shows the channels."""
        track = partial(_Track, self.by_rate.get(rate, self.pipeline), recording, rate, self.clips)
        each, copies = recording.channel == EACH, Copies()
        for block in blocks:
            channels = block.T if each else block[None]
            if not tracks:
                if each and len(channels) == 1 and self.needs_separate_channels:
                    raise InputError(f"{recording} has only one channel. Leave out `channel`.")
                tracks += (track(channel_name(n) if each else "") for n in range(len(channels)))
            if each:
                copies.push(block)
            if envelope:
                envelope.push(np.abs(channels).max(axis=0))
            yield from map(_Track.push, tracks, channels, strict=True)
        yield from map(_Track.finish, tracks)
        if each and (pair := copies.first_pair()):
            fact = f"{recording} has the same sound on channels {pair[0]} and {pair[1]}."
            if self.needs_separate_channels:
                raise InputError(f"{fact} Leave out `channel`.")
            log.warning("%s", fact)


def _cues(recording: Recording) -> list[Cue] | None:
    if not recording.transcript:
        return None
    from voxport.io.transcripts import cues_of

    return cues_of(recording, recording.transcript)


def _attributed(cues: list[Cue], turns: list[Turn], recording: Recording, end: float) -> list[Cue]:
    from voxport.pipelines.attribution import attributed

    if turns and not cues:
        log.warning("%s holds no text for %s, which has speech.", recording.transcript, recording)
    if cues and cues[-1].start > end + _LATE_CUE_SECONDS:
        log.warning(
            "%s goes on after %s ends, at %.1f s. Is it that recording's transcript?",
            recording.transcript, recording, end,
        )  # fmt: skip
    return attributed(cues, turns)


def _span(row: Any) -> Segment | Turn | Cue:
    """A span from its fields, which is how the result cache gives it back."""
    if len(row) == len(Cue._fields):
        return Cue._make([*row[:-1], tuple(map(Word._make, row[-1]))])
    return Segment(*row) if len(row) == len(Segment._fields) else Turn(*row)


class DetectionRequest:
    """A call's recordings and destinations, checked before any model is loaded."""

    def __init__(
        self,
        audio: Audio,
        channel: Channel,
        sample_rate: int,
        format: str,
        output: TextIO | None,
        out_dir: PathLike | None,
        plot: PathLike | None,
        save_segments: PathLike | None = None,
        transcript: PathLike | None = None,
    ) -> None:
        self._one, self._by_channel = is_one(audio), channel == EACH
        self._format, self._output = format.lower(), None if out_dir else output
        self._out_dir, self._plot, self._clips = (
            Path(path).absolute() if path else None for path in (out_dir, plot, save_segments)
        )
        is_clip = partial(is_clip_in, self._clips)
        self.recordings = find(audio, None if channel == EACH else channel, sample_rate, is_clip)
        self.is_live = any(recording.is_live for recording in self.recordings)
        self.speaker_counts: dict[str, int] = {}
        if self._format not in SUFFIXES:
            raise InputError(f"`format` takes {', '.join(SUFFIXES)}, not {format!r}.")
        if self.is_live and out_dir:
            raise InputError("the results for stdin are only printed: leave out `out_dir`.")
        if self.is_live and self._by_channel:
            raise InputError("stdin has one channel. For `channel` each, name a file.")
        if self._output and self._format in FOR_ONE_RECORDING and len(self.recordings) > 1:
            what = FOR_ONE_RECORDING[self._format]
            raise InputError(f"{what} are for one recording. For more, add `out_dir`.")
        if self._by_channel:
            self.recordings = [replace(recording, channel=EACH) for recording in self.recordings]
        if transcript:
            from voxport.io.transcripts import with_transcripts

            self.recordings = with_transcripts(self.recordings, Path(transcript), is_result)
        if self._plot:
            plots.check_target(self._plot, several=not self._one)
        if self._clips:
            prepare_output(self._clips)

    def run(
        self,
        pipeline: _Plan,
        jobs: int | None,
        scheduler: str | None,
        by_rate: Mapping[int, _Plan] | None = None,
        *,
        needs_separate_channels: bool = False,
    ) -> Any:
        """The spans of one recording, or a dict of them by name."""
        pipeline()  # a wrong model is one error, not one for each recording
        job = DetectionJob(
            pipeline, self._format, self._plot, not self._one, self._clips, by_rate or {},
            needs_separate_channels,
        )  # fmt: skip
        out = self._output or io.StringIO()
        writer = Writer(out, self._format, named=not self._one, by_channel=self._by_channel)
        work: Callable[[Recording], Outcome] = job
        if streams := self.is_live and not self.recordings[0].transcript:
            work = partial(job, on_spans=partial(writer.write, self.recordings[0].name))
        batch = CorpusRun(self._out_dir, SUFFIXES[self._format], job, jobs, scheduler, self._clips)
        results = {}
        for name, (rows, speakers) in batch.run(work, self.recordings):
            results[name], self.speaker_counts[name] = [*map(_span, rows)], speakers
            if self._output:
                writer.write(name, [] if streams else results[name])
        if results or not self._one:
            writer.close()
        batch.raise_failures(results)
        return results[self.recordings[0].name] if self._one else results
