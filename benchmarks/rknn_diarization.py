"""`diarize` with two RKNN files, on the outputs of Rockchip's simulator, against fp32's DER.

    python -m benchmarks.rknn_diarization SEGMENTATION.onnx EMBEDDING.onnx AUDIO ... [--seconds 60]

Each recording needs an RTTM file beside it. A saved .rknn file cannot be simulated, so both are
compiled here as `convert` does it, and their simulators answer in place of the NPU. The rest
is the command as it runs on a board. The exit status is 1 if a DER is over 0.5 points from fp32's.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import soundfile

import voxport
from voxport.build import conversion
from voxport.build.references import References
from voxport.cli import main as command_line
from voxport.converters.rknn import RKNN, librknnrt, toolkit
from voxport.converters.target import ConvertOptions

MAX_POINTS = 0.5
BUILDS = {}  # by the path of the file


def get_simulator(content, core_mask):
    return next(build for build in BUILDS.values() if build.content == content)


def build_job(model, platform):
    """What `convert` hands to the toolkit, and the toolkit's Python."""
    [variant] = RKNN.variants(ConvertOptions("fp16", [platform], None, None))
    source = conversion.prepare(
        model, RKNN, shapes=[], inputs=None, audio=[], thorough=False, unchecked=False,
        precision="fp16", references=References(),
    )  # fmt: skip
    return variant.job(source), variant.python()


def compiled(stack, model, platform, path):
    BUILDS[path] = stack.enter_context(toolkit.compiled(*build_job(model, platform)))
    path.write_bytes(BUILDS[path].content)
    return path


def excerpt(recording, seconds, folder):
    """Its first `seconds`, with their labels."""
    samples, rate = soundfile.read(recording)
    soundfile.write(audio := folder / f"{recording.stem}.wav", samples[: seconds * rate], rate)
    with audio.with_suffix(".rttm").open("w") as labels:
        for words in map(str.split, recording.with_suffix(".rttm").read_text().splitlines()):
            if (length := min(float(words[4]), seconds - float(words[3]))) > 0:
                print(*words[:4], f"{length:.3f}", *words[5:], file=labels)
    return audio


def diarized(audio, model, embedding, result):
    words = ["voxport", "diarize", audio, "--model", model, "--embedding", embedding]
    with (
        mock.patch.object(sys, "argv", [*map(str, words)]),
        result.open("w") as output,
        redirect_stdout(output),
        suppress(SystemExit),
    ):
        command_line()
    if not result.read_text():
        sys.exit(f"diarize found no turns in {audio.name} with {model.name}")
    return result


def der(reference, hypothesis):
    return 100 * voxport.score(reference, hypothesis).total.der


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs=2, type=Path)
    parser.add_argument("audio", nargs="+", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--platform", default="rk3588")
    options = parser.parse_args()
    gaps = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        on_npu = [
            compiled(stack, model, options.platform, folder / f"{name}.rknn")
            for name, model in zip(("segmentation", "embedding"), options.models, strict=True)
        ]
        stack.enter_context(mock.patch.object(librknnrt, "NpuContext", get_simulator))
        print("| Recording | Seconds | DER, fp32 | DER, RKNN | RKNN against fp32's turns |")
        print("|---|---|---|---|---|")
        for recording in options.audio:
            audio = excerpt(recording, options.seconds, folder)
            exact = diarized(audio, *options.models, folder / "fp32.rttm")
            simulated = diarized(audio, *on_npu, folder / "rknn.rttm")
            before, after = (der(audio.with_suffix(".rttm"), each) for each in (exact, simulated))
            gaps.append(abs(after - before))
            figures = (f"{figure:.2f}%" for figure in (before, after, der(exact, simulated)))
            cells = recording.stem, f"{soundfile.info(audio).duration:.0f}", *figures
            print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(max(gaps) > MAX_POINTS)


if __name__ == "__main__":
    main()
