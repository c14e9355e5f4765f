import re
import shutil

import pytest

from tests.manual import PAGES, examples
from tests.support import OFFICIAL, PYANNOTE, ROOT, V4, V6, shared
from voxport.cli import app


def test_some_test_runs_each_page_and_ci_runs_each_make_command():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    ci_commands = [line.strip() for line in (ROOT / ".ci/run").read_text().splitlines()]
    for page in PAGES:
        lines = [text.partition("#")[0].strip() for _, text in examples(page)]
        assert not lines or f'run_page("{page}"' in tests or f'"docs/{page}"' in tests
        for line in lines:
            assert not line.startswith("make ") or line in ci_commands


@pytest.mark.parametrize("page", PAGES)
def test_each_link_and_option_exists(cli, page):
    text = PAGES[page].read_text()
    for target, _, anchor in re.findall(r"\]\((?!https:)([^)#]*)(#([^)]+))?\)", text):
        path = PAGES[page].parent / (target or page)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    commands = [[], *([c.name] for c in app.registered_commands), ["metadata", "repair"]]
    offered = "".join(cli(*command, "--help").out for command in commands)
    assert {*re.findall(r"`(--[a-z-]+)", text)} <= {*re.findall(r"--[a-z-]+", offered)}


@pytest.mark.slow
def test_the_readme(run_page, built):
    run_page("README.md", built(V6))


@pytest.mark.slow
def test_commands(run_page, built):
    run_page("commands.md", built(V6))


def test_inputs(run_page, built, tmp_path):
    run_page("inputs.md", built(V6))
    assert len(list(tmp_path.glob("speech/*.rttm"))) == 2


def test_vad(run_page, built):
    names = run_page("vad.md", built(V6), built(V4))
    assert names["segments"][0].start == pytest.approx(6.7, abs=0.2)


def test_features(run_page, built, tmp_path):
    (tmp_path / "config.yaml").write_text("frontend: WavFrontend\n")
    assert run_page("features.md", built(V6))["batch"].shape == (2, 2998, 80)


def test_models(run_page, tmp_path):
    shutil.copy(shared(OFFICIAL), tmp_path / "last.ckpt")
    run_page("models.md")
    assert (tmp_path / "build/meetings/model.onnx").exists()


@pytest.mark.slow
def test_parity_int8_and_speed(run_page, built, published, tmp_path):
    shutil.copy(published(V4, "upstream's ONNX"), tmp_path / "theirs.onnx")
    run_page("parity.md", built(V4))
    run_page("int8.md")
    run_page("speed.md")


def test_audit(run_page, published, tmp_path):
    shutil.copy(published(V4, "upstream's ONNX"), tmp_path / "silero_vad.onnx")
    shutil.copy(published(PYANNOTE, "hub's fp32"), tmp_path / "model.onnx")
    shutil.copy(published(PYANNOTE, "hub's int8"), tmp_path / "model_int8.onnx")
    run_page("audit.md")
    assert (tmp_path / "report.html").exists()
