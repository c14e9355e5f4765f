"""Running the examples of a page of the manual, as they stand there."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from tests.support import ROOT, encode

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def examples(page):
    """(language, text) of each Python block, and of each line of the shell's."""
    for language, text in re.findall(r"```(sh|python)\n(.*?)```", PAGES[page].read_text(), re.S):
        parts = [text] if language == "python" else text.replace("\\\n", "").splitlines()
        yield from ((language, part) for part in parts)


@pytest.fixture
def run_page(cli, recording, speech, tmp_path, monkeypatch):
    """In a folder with the recordings that the manual names, and copies of `models` in build/."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (tmp_path / "recordings").mkdir()
    for name in ("call.wav", "recordings/sample.wav"):
        shutil.copy(recording, tmp_path / name)
    shutil.copy(recording.with_suffix(".rttm"), tmp_path / "recordings")
    soundfile.write(tmp_path / "call.raw", speech, 16_000, "PCM_16")
    encode(tmp_path / "talk.mp3", speech, codec="mp3")
    (tmp_path / "wav.scp").write_text("call call.wav\ntalk talk.mp3\n")

    def run(page, *models):
        for folder in models:
            shutil.copytree(folder, tmp_path / "build" / folder.name)
        names = {}
        with contextlib.chdir(tmp_path):
            for language, text in examples(page):
                if language == "python":
                    exec(text, names)
                    continue
                program, *words = shlex.split(text, comments=True)
                if program == "make":
                    continue  # test_manual.py checks that CI runs these
                if Path(program).name == "voxport" and not {"|", "<", ">"} & {*words}:
                    cli(*words, code=int("# fails" in text))
                else:
                    subprocess.run(["bash", "-euo", "pipefail", "-c", text], check=True)
        return names

    return run
