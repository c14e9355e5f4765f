"""A command's work over a corpus: what is finished is skipped, and a bad file stops no other."""

import logging
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from voxport.batch import workers
from voxport.batch.result_cache import Origin, ResultCache
from voxport.errors import InputError, VoxportError
from voxport.io.clips import EarlierClips
from voxport.io.recording import Recording
from voxport.storage import atomic_write, code_fingerprint, fingerprint

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A worker's result for one recording."""

    value: Any  # plain data, kept for a rerun
    content: bytes | Path = b""  # of the result's own file, or a partial file that holds it
    pictures: dict[Path, bytes] = {}  # noqa: RUF012
    clips: Sequence[Path] = ()  # written already


class CorpusRun:
    def __init__(
        self,
        out_dir: Path | None,
        suffix: str,
        settings: object,
        jobs: int | None,
        scheduler: str | None,
        clips: Path | None = None,
    ) -> None:
        workers.check(jobs, scheduler)
        self._cache = ResultCache(out_dir) if out_dir else None
        self._suffix, self._settings = suffix, settings
        self._jobs, self._scheduler = jobs, scheduler
        self._clips, self._earlier_clips = clips, EarlierClips(clips) if clips else None
        self._names: set[str] = set()
        self.failures: list[VoxportError] = []

    def run(
        self, work: Callable[[Recording], Outcome], recordings: Sequence[Recording]
    ) -> Generator[tuple[str, Any]]:
        """The name and the value of each recording that succeeds, in the order given."""
        ready: dict[str, Any] = {}
        origins, self._names = {}, {recording.name for recording in recordings}
        for recording in recordings:
            try:
                origin, value = self._look_up(recording)
            except VoxportError as error:
                origin, value = Origin(), error
            except OSError as error:  # such as a name that is too long for the result's file
                origin, value = Origin(), VoxportError(f"{recording}: {error}")
            if value is None:
                origins[recording.name] = origin
            else:
                ready[recording.name] = value
        if skipped := sum(not isinstance(value, VoxportError) for value in ready.values()):
            log.info("Skipping %d of %d recordings, which are finished", skipped, len(recordings))

        todo = [self._portable(recording) for recording in recordings if recording.name in origins]
        with workers.outcomes(work, todo, self._jobs, self._scheduler) as results:
            for recording in recordings:
                while recording.name not in ready:
                    done, outcome = next(results)
                    ready[done.name] = self._keep(done, origins[done.name], outcome)
                if isinstance(value := ready.pop(recording.name), VoxportError):
                    self.failures.append(value)
                else:
                    yield recording.name, value

    def raise_failures(self, finished: Any) -> None:
        if self.failures:
            bad_input = all(isinstance(error, InputError) for error in self.failures)
            error = (InputError if bad_input else VoxportError)("\n".join(map(str, self.failures)))
            error.finished = finished
            raise error from self.failures[0]

    def _portable(self, recording: Recording) -> Recording:
        """The recording by its absolute path, if it goes to a cluster's workers."""
        if self._scheduler and isinstance(recording.source, Path) and not recording.is_live:
            return replace(recording, source=recording.source.absolute())
        return recording

    def _look_up(self, recording: Recording) -> tuple[Origin, Any]:
        if self._cache is None:
            return Origin(), None
        # A failure removes a result of other audio. A mistyped channel must not count as that.
        audio = replace(recording, channel=None).key(exact=False)
        key = fingerprint(audio, recording.channel, self._settings, code_fingerprint())
        origin = Origin(key, audio, recording.identity())
        return origin, self._cache.finished(recording.name + self._suffix, key)

    def _keep(self, recording: Recording, origin: Origin, outcome: Outcome | VoxportError) -> Any:
        name = recording.name + self._suffix
        if isinstance(outcome, VoxportError):
            if self._cache and self._cache.is_of_other_audio(name, origin):
                self._remove_stale(recording, origin, [])
                self._cache.remove(name)
            return outcome
        for path, picture in outcome.pictures.items():
            atomic_write(path, picture)
        companions = [*outcome.pictures, *outcome.clips]
        # Before the result is marked as finished, so that a rerun after a kill does this too.
        self._remove_stale(recording, origin, companions)
        if self._cache:
            self._cache.put(name, outcome.content, origin, outcome.value, companions)
        return outcome.value

    def _remove_stale(self, recording: Recording, origin: Origin, fresh: list[Path]) -> None:
        """Removes what earlier runs wrote for this recording, under this name or another."""
        if self._earlier_clips:
            self._earlier_clips.remove(recording, fresh, self._names)
        if not self._cache:
            return
        folders = {path.parent for path in fresh} | ({self._clips} if self._clips else set())
        self._cache.remove_companions(recording.name + self._suffix, folders, {*fresh})
        for other in self._cache.names_of(origin.identity):
            if other.endswith(self._suffix) and other[: -len(self._suffix)] not in self._names:
                self._cache.remove_companions(other, folders, {*fresh})
                self._cache.remove(other)
