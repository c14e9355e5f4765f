"""Running a file beside its reference, and deciding whether it does the same."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
from msgspec import structs

from voxport import progress
from voxport.arrays import Array
from voxport.errors import GateError
from voxport.metadata.comparison import Comparison
from voxport.metadata.contract import Contract, Model
from voxport.metadata.parity import MAX_FLIPS, MAX_MEAN_ERROR, Failure, Limits, Parity, Precision
from voxport.runtime.runner import FunctionRunner, Runner
from voxport.verify.corpus import BUILT_IN, BUILT_IN_NAMES, NON_SPEECH, Clip, Corpus, built_in_for
from voxport.verify.metrics import Tally
from voxport.verify.rare_labels import RareLabelCheck
from voxport.verify.verdict import Verdict

# A window may be over the fp32 limit by this many times what last-bit noise does to the reference.
_NOISE_GAIN, _NOISE_TRIALS = 20, 8
_MAX_UNSTABLE_SHARE = 0.02
_NON_SPEECH_LIMITS = Limits(mean_error=MAX_MEAN_ERROR, clear_flips=0)

# The reference's outputs for a clip.
type Expected = Callable[[Clip], Array]
type Watch = Callable[[str, Clip, Comparison], None]


@dataclass(frozen=True)
class Gate:
    expected: Expected
    # Loads the reference, for a model whose states can diverge.
    step_reference: Callable[[], Runner] | None = None
    # The user's own limits. They take the place of the task's, and allow nothing for chance.
    max_error: float | None = None
    max_flips: float | None = None
    watch: Watch | None = None
    # The largest of `noise_effects`, measured earlier, where the reference cannot be run.
    stored_noise: Callable[[Clip, int], float] | None = None
    # For a file that takes further sample rates: each one's contract and reference.
    other_rates: Sequence[tuple[Contract, Expected]] = ()
    notes: Sequence[str] = ()

    def check(
        self, file: Path, model: Model, precision: Precision, corpora: Sequence[Corpus]
    ) -> Verdict:
        verdict, limits = Verdict(file=file, precision=precision), self._limits(model, precision)
        fp32_limit = limits.max_error if precision == "fp32" else None
        rare_labels = RareLabelCheck()
        for corpus in corpora:
            try:
                tallies = self._tallies(model, corpus, fp32_limit, rare_labels)
            except GateError as error:
                verdict.fail("outputs", str(error), corpus.name)
                return verdict
            verdict.parity.append(reduce(add, tallies).parity(corpus.name, model.contract))
            if failure := self._failure(corpus, tallies, limits, model.contract):
                verdict.fail(failure.rule, failure.text, corpus.name)
        rules = {(failure.rule, failure.corpus == NON_SPEECH) for failure in verdict.failures}
        if precision == "fp32" and model.contract.state_can_diverge and rules == {("error", False)}:
            self._check_by_step(verdict, model, corpora, limits)
        # Only the built-in corpus is long enough to tell that a label is rare.
        if corpora[0].name.startswith(BUILT_IN_NAMES):
            verdict.notes += rare_labels.get_notes()
            if verdict.passed:
                verdict.failures += filter(None, [rare_labels.find_failure(precision)])
        for contract, expected in self.other_rates if verdict.passed else ():
            self._check_at_rate(verdict, replace(model, contract=contract), expected)
        verdict.notes += self.notes
        return verdict

    def _check_at_rate(self, verdict: Verdict, model: Model, expected: Expected) -> None:
        rate = model.contract.sample_rate
        corpus = replace(built_in_for(model), name=f"{BUILT_IN}, {rate // 1000}k")
        gate = Gate(expected, max_error=self.max_error, max_flips=self.max_flips)
        result = gate.check(verdict.file, model, verdict.precision, [corpus])
        verdict.parity += result.parity
        for failure in result.failures:
            verdict.fail(failure.rule, f"at {rate} Hz {failure.text}", failure.corpus)

    def measure(self, model: Model, corpus: Corpus) -> Parity:
        return reduce(add, self._tallies(model, corpus, None)).parity(corpus.name, model.contract)

    def _limits(self, model: Model, precision: Precision) -> Limits:
        limits = model.contract.limits(precision)
        if self.max_error is not None:
            limits = structs.replace(limits, max_error=self.max_error, mean_error=None)
        if self.max_flips is not None:
            clear = None if self.max_flips > MAX_FLIPS else limits.clear_flips
            limits = structs.replace(limits, flips=self.max_flips, clear_flips=clear)
        return limits

    def _failure(
        self, corpus: Corpus, tallies: Sequence[Tally], limits: Limits, contract: Contract
    ) -> Failure | None:
        def first(parts: Iterable[Tally], limits: Limits, as_sample: bool) -> Failure | None:
            found = (part.failure(limits, contract, as_sample=as_sample) for part in parts)
            return next(filter(None, found), None)

        if corpus.name == NON_SPEECH:
            return first(tallies, _NON_SPEECH_LIMITS, False)
        whole = [reduce(add, tallies)]
        if corpus.clips[0].built_in:
            # Each condition counts by itself too, or the others would hide a fault in one.
            return first(whole, limits, False) or first(tallies, limits, True)
        return first(whole, Limits(flips=self.max_flips), False) or first(whole, limits, True)

    def _tallies(
        self,
        model: Model,
        corpus: Corpus,
        fp32_limit: float | None,
        rare_labels: RareLabelCheck | None = None,
    ) -> list[Tally]:
        tallies, suspects, windows = [], {}, 0
        contract = model.contract
        excuses = self.max_error is None and may_be_unstable(contract)
        text, count = f"Comparing on {corpus.name}", len(corpus.clips)
        with progress.tracked(corpus.clips, text, count, "clips", eager=True) as clips:
            for clip in clips:
                wanted = self.expected(clip)
                frames = contract.compare(wanted, _outputs(model, clip, wanted), clip.overlap)
                if rare_labels:
                    rare_labels.add(frames)
                if self.watch:
                    self.watch(corpus.name, clip, frames)
                tallies.append(Tally.of(clip, frames))
                if fp32_limit is not None and excuses:
                    windows += len(wanted)
                    errors = frames.error.reshape(len(wanted), -1).max(axis=1)
                    clear = frames.clear_flips.reshape(len(wanted), -1).any(axis=1)
                    if (exceeds := errors > fp32_limit).any() and not (exceeds & clear).any():
                        suspects[len(tallies) - 1] = errors, np.flatnonzero(exceeds).tolist()
        if sum(len(over) for _, over in suspects.values()) <= max(_MAX_UNSTABLE_SHARE * windows, 1):
            for place, (errors, over) in suspects.items():
                clip = corpus.clips[place]
                unstable = [at for at in over if self._is_unstable(contract, clip, at, errors[at])]
                rest = float(np.delete(errors, unstable).max(initial=0))
                tallies[place] = replace(
                    tallies[place], stable_error=rest, unstable_windows=len(unstable)
                )
        return tallies

    def _is_unstable(self, contract: Contract, clip: Clip, index: int, error: float) -> bool:
        """Whether the reference itself amplifies rounding in this window or frame."""
        if self.stored_noise:
            return self.stored_noise(clip, index) * _NOISE_GAIN >= error
        return any(
            each * _NOISE_GAIN >= error for each in self.noise_effects(contract, clip, index)
        )

    def noise_effects(self, contract: Contract, clip: Clip, index: int) -> Iterator[float]:
        """How far each trial of last-bit noise on the input moves the reference there."""
        samples, row = clip.samples, index
        if contract.window_samples:
            is_ready = samples.ndim > 1
            window = (
                samples[index, 0] if is_ready else contract.window_of(samples, index, clip.overlap)
            )
            samples, row = window[None, None], 0

        def outputs(samples: Array) -> Array:
            rows: Array = self.expected(replace(clip, samples=samples))[row]
            return rows

        random, ends = np.random.default_rng(0), np.array([-np.inf, np.inf], np.float32)
        noisy = (
            np.nextafter(samples, random.choice(ends, samples.shape)) for _ in range(_NOISE_TRIALS)
        )
        before = outputs(samples)
        return (float(np.abs(outputs(x) - before).max()) for x in noisy)

    def _check_by_step(
        self, verdict: Verdict, model: Model, corpora: Sequence[Corpus], limits: Limits
    ) -> None:
        """When two steps tie for a place in a cache, rounding decides, and the cache states
        diverge. Each step must then match from the same state, and the whole must decide alike."""
        if self.step_reference is None or self.max_error is not None:
            return
        reference, contract = self.step_reference(), model.contract

        def by_step(clip: Clip) -> Tally:
            pairs = []

            def both(inputs: Sequence[Array]) -> Sequence[Array]:
                ours, theirs = model.runner.run(inputs), reference.run(inputs)
                # Every output counts, since the others feed the cache.
                drift = max(
                    np.abs(a - b).max() / max(np.abs(b).max(), 1)
                    for a, b in zip(ours, theirs, strict=True)
                )
                pairs.append((theirs[0][0], ours[0][0], drift))
                return ours

            clip.run(replace(model, runner=FunctionRunner(model.runner.signature, both)))
            wanted, got, drifts = zip(*pairs, strict=True)
            tally = Tally.of(
                clip, contract.compare(np.concatenate(wanted), np.concatenate(got), True)
            )
            return replace(tally, stable_error=float(max(drifts)))

        for failure in [*verdict.failures]:
            [corpus] = [corpus for corpus in corpora if corpus.name == failure.corpus]
            name, steps = f"{corpus.name}, step by step", reduce(add, map(by_step, corpus.clips))
            verdict.parity.append(steps.parity(name, contract))
            if inexact := steps.failure(limits, contract, as_sample=False):
                verdict.fail(inexact.rule, f"{inexact.text}, even from the same state", name)
                continue
            whole = self._tallies(model, corpus, None)
            if not self._failure(corpus, whole, self._limits(model, "int8"), contract):
                verdict.failures.remove(failure)
        if verdict.passed:
            verdict.notes.append("its cache diverges from the reference's, but each step matches")


def may_be_unstable(contract: Contract) -> bool:
    return bool(contract.window_samples or contract.has_unstable_frames)


def _outputs(model: Model, clip: Clip, wanted: Array) -> Array:
    with np.errstate(all="ignore"):
        actual = clip.run(model)
    if not np.isfinite(actual).all():
        raise GateError(f"gives NaN or infinite values for {clip.name}")
    if not np.isfinite(wanted).all():  # no error of NaN is over a limit
        raise GateError(f"cannot be checked on {clip.name}, where the reference is not finite")
    if actual.shape != wanted.shape:
        shapes = f"{list(actual.shape)} values for {clip.name}"
        raise GateError(f"gives {shapes}, where the reference gives {list(wanted.shape)}")
    if misfit := model.contract.misfit(actual):
        raise GateError(f"gives {misfit}, for {clip.name}")
    return actual
