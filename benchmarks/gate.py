"""Whether the gate passes each of our files on each recording, whole and cut to 3 s."""

from dataclasses import replace
from pathlib import Path

from benchmarks import gate_mutants, shared
from voxport.build.folder import built
from voxport.build.opening import describe_file, open_model
from voxport.build.references import References
from voxport.io.finding import find
from voxport.metadata.parity import percent
from voxport.verify import corpus

MORE_AUDIO = [path for name in ("conversations", "voices") for path in Path("../shared").glob(name)]


def middle(clip, rate):
    start = max(len(clip.samples) - 3 * rate, 0) // 2
    return replace(clip, samples=clip.samples[start:][: 3 * rate], start=start / rate)


def rows(folder, listed, recordings):
    files = {folder / n: r.precision for n, r in listed.files.items() if n.endswith(".onnx")}
    references = References()
    for path, precision in files.items():
        model, reference = open_model(path), references.of(path, describe_file(path))
        [speech] = corpus.recorded(recordings, reference.contract)
        clips = [*speech.clips, *(middle(c, model.contract.sample_rate) for c in speech.clips)]
        verdicts = [
            reference.gate.check(path, model, precision, [corpus.Corpus("audio", [clip])])
            for clip in clips
        ]
        talks = [
            verdict.parity[0]
            for verdict, recording in zip(verdicts, recordings, strict=False)
            if "conversations" in recording.source.parts
        ]
        flips = sum(p.flips * p.frames for p in talks) / max(sum(p.frames for p in talks), 1)
        problems = [problem for verdict in verdicts for problem in verdict.problems]
        passed = f"{sum(verdict.passed for verdict in verdicts)} of {len(verdicts)}"
        yield [f"`{folder.name}/{path.name}`", passed, percent(flips), "; ".join(problems)]


if __name__ == "__main__":
    given = shared.options(__doc__)
    for name in ("campplus", "fsmn-vad"):
        if given.model in (None, name):
            shared.exported(name, given)
    audio = [*shared.recordings(given), *(find(MORE_AUDIO) if MORE_AUDIO else [])]
    folders = {k: v for k, v in built(Path("build")).items() if given.model in (None, v.model)}
    columns = ["File", "Passes", "Flips on the conversations", "Failures"]
    shared.table("Gate", columns, (row for k, v in folders.items() for row in rows(k, v, audio)))
    gate_mutants.main(given)
