"""The commands that build and check files, on the inputs of `width`, and those without audio."""

import os
import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import voxport
from benchmarks import shared, width
from voxport.metadata.model_file import REFERENCE_KEY
from voxport.storage import cache_dir, sha256_of

MODEL = "silero-vad-v6"
OUT, KIT, EDITED = Path("out"), Path("kit"), Path("edited.onnx")
SINGLE, SEQUENCE = (OUT / MODEL / f"model{form}.onnx" for form in ("", ".sequence"))
# PyTorch's pass over the audio would hide all else, so most rows time a copy of the sequence file
# that has the original for its reference.
COPY = SEQUENCE.with_name("copy.onnx")
_OUTPUTS = {"ort": (".ort", ".required_operators.config"), "openvino": (".xml", ".bin")}


def remove(*paths):
    """Or the next run would find them up to date."""
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def with_audio(audio):
    """Each command's title, its words, its Python call, and what it writes."""
    for title, file in (("`quantize`, against PyTorch", SEQUENCE), ("`quantize`", COPY)):
        call = partial(voxport.quantize, file, audio=audio)
        yield title, ["quantize", file, "--audio", audio], call, [file.with_suffix(".int8.onnx")]
    words = [COPY, "--audio", audio]
    for target, ends in _OUTPUTS.items():
        call = partial(voxport.convert, target, in_model=COPY, audio=audio)
        command = ["convert", target, "--in-model", *words]
        yield f"`convert {target}`", command, call, map(COPY.with_suffix, ends)
    yield "`bench`", ["bench", *words], partial(voxport.bench, COPY, audio=audio), []
    call = partial(voxport.board_kit, COPY, audio=audio, out_dir=KIT)
    yield "`board-kit`", ["board-kit", *words, "--out-dir", KIT], call, [KIT]
    yield "`verify KIT`", ["verify", KIT], partial(voxport.verify.verify, KIT), []


def rows_with_audio(paths):
    voxport.metadata.set(SEQUENCE, {REFERENCE_KEY: sha256_of(SEQUENCE)}, out_model=COPY)
    for _, _, call, _ in with_audio(paths["3 s"]):  # so that no call's time includes imports
        call()
    rows = {}
    for label, path in paths.items():
        for title, words, call, made in with_audio(path):
            cell = width.cell(label, words, call, partial(remove, *made), rounds=1)
            rows.setdefault(title, [title]).append(cell)
    return rows.values()


def rows_without_audio(references):
    words, export = ["export", MODEL, "--out-dir", OUT], partial(voxport.export, MODEL, out_dir=OUT)
    export()  # so that no call's time includes imports
    for title, gone in (("the first time", [OUT, references]), ("to a new folder", [OUT])):
        yield [f"`export`, {title}", width.cell("", words, export, partial(remove, *gone), 1)]
    edit = partial(voxport.metadata.set, SINGLE, ["note=a"], out_model=EDITED)
    repair = partial(voxport.metadata.repair, SINGLE, out_model=EDITED)
    for title, command, call in (
        ("`export`, up to date", words, export),
        ("`show`", ["show", SINGLE], partial(voxport.show, SINGLE)),
        ("`list`", ["list", "--out-dir", OUT], partial(voxport.list, out_dir=OUT)),
        ("`metadata set`", ["metadata", "set", SINGLE, "note=a", "--out-model", EDITED], edit),
        ("`metadata repair`", ["metadata", "repair", SINGLE, "--out-model", EDITED], repair),
        ("`doctor`", ["doctor"], voxport.doctor),
    ):
        yield [title, width.cell("", command, call, partial(remove, EDITED), 3)]


if __name__ == "__main__":
    given = shared.options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        paths = width.inputs(given, Path(scratch, "audio"), 1)
        # A cache of its own, so that the first export finds nothing but its downloads.
        (cache := Path(scratch, "cache")).mkdir()
        (cache / "downloads").symlink_to(cache_dir("downloads"))
        os.environ["VOXPORT_CACHE"] = str(cache)
        with chdir(scratch):
            shared.table("Without audio", ["", "Time"], rows_without_audio(cache / "references"))
            shared.table("Builds with `--audio`", ["", *paths], rows_with_audio(paths))
