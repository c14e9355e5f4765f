"""In clean environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import CAMPPLUS, PYANNOTE, ROOT, V6, encode
from voxport.converters.rknn import environment as rknn_environment

CONSTRAINTS = ROOT / "voxport/constraints.txt"
UV = shutil.which("uv") or ROOT / ".uv/bin/uv"


def run(*command, cwd=None, code=0, **environment):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env=clean | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Both hold the last commit."""
    folder = tmp_path_factory.mktemp("wheel")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "-w",
        folder,
        url := f"git+file://localhost{ROOT}",
    )
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": url}


@pytest.fixture
def offline(server):
    """Variables that send every download to a proxy that serves none."""
    return dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), server.url)


@pytest.fixture
def install(sources, speech, tmp_path):
    encode(tmp_path / "谈 话.mp3", speech, codec="mp3")

    def make(source, extra=""):
        """The base package with pip. uv installs the extra's gigabytes from its cache."""
        run(sys.executable, "-m", "venv", home := tmp_path / "venv")
        uv = [UV, "pip", "install", "--compile-bytecode", "--python", home]
        installer = uv if extra else [home / "bin/pip", "install"]
        run(*installer, "-c", CONSTRAINTS, f"voxport{extra} @ {sources[source]}")
        return lambda *words, **options: run(home / "bin/voxport", *words, cwd=tmp_path, **options)

    yield make
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_base_install_builds_and_runs_the_default_models(
    install, offline, campplus_checkpoint, tmp_path, monkeypatch, source
):
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("VOXPORT_MODELS", str(tmp_path / "models"))
    (tmp_path / "models" / CAMPPLUS).mkdir(parents=True)
    shutil.copy(campplus_checkpoint, tmp_path / "models" / CAMPPLUS)
    voxport = install(source)
    voxport("vad", "谈 话.mp3")
    voxport("diarize", "谈 话.mp3")
    [packages] = tmp_path.glob("venv/lib/python*/site-packages")
    assert sum(path.lstat().st_size for path in (tmp_path / "venv").rglob("*")) < 500e6
    assert (packages / "voxport/py.typed").exists()
    assert not {"torch", "exporters", "tests"} & {path.name for path in packages.iterdir()}
    assert " -- " in voxport("vad", "谈 话.mp3", **offline)
    assert "SPEAKER 谈_话 " in voxport("diarize", "谈 话.mp3", **offline)
    assert ".npy" in voxport("features", "谈 话.mp3", **offline)
    assert ".npy" in voxport("embed", "谈 话.mp3", **offline)
    (tmp_path / "a.srt").write_text("1\n00:00:06,690 --> 00:00:07,120\nHello.\n")
    assert "Hello." in voxport("diarize", "谈 话.mp3", "--transcript", "a.srt", **offline)
    for model in (V6, PYANNOTE, CAMPPLUS):
        assert "contract met" in voxport("show", model)
    assert "base      ready" in voxport("doctor")
    own = f"cache/models/{V6}/model.onnx"
    assert "pass" in voxport("verify", own, "--against", own.replace("model.", "model.sequence."))
    advice = voxport("vad", "谈 话.mp3", "--plot", "a.png", code=2).partition("Run: ")[2]
    run("sh", "-c", advice)
    voxport("vad", "谈 话.mp3", "--plot", "a.png")


@pytest.mark.parametrize(("source", "model", "model_count"), [("wheel", "all", 3), ("git", V6, 1)])
def test_export_extra_runs_the_main_job(install, offline, tmp_path, source, model, model_count):
    voxport = install(source, "[export]")
    rknn_environment.ensure_installed(rknn_environment.DEFAULT_VERSION)
    voxport("export", model)
    voxport("quantize", f"build/{V6}/model.sequence.onnx")
    voxport("convert", "rknn", "--target-platform", "rk3588", **offline)
    assert len([*tmp_path.glob("build/*/model.rk3588.rknn")]) == model_count
    voxport("export", V6, "--out-dir", "again", **offline)
    assert "model.rk3588.rknn" in voxport("verify", "--html", "report.html", **offline)


def test_readme_installs_the_base_package_with_the_default_python(recording, tmp_path):
    run("git", "clone", ROOT, clone := tmp_path / "clone")
    shutil.copy(recording, clone / "call.wav")
    first_block = re.search(r"```console\n(.*?)```", (clone / "README.md").read_text(), re.S)[1]
    commands = [line[2:] for line in first_block.splitlines() if line.startswith("$ ")]
    script = "\n".join(command for command in commands if "diarize" not in command)
    assert "6.752 -- 7.168" in run("bash", "-euc", script, cwd=clone)
    assert not [*clone.glob(".venv/lib/python3.14/site-packages/torch*")]


@pytest.mark.parametrize("how", [[], ["--editable"]])
def test_a_checkout_without_links_installs(built, recording, tmp_path, how):
    """As Git for Windows makes it. The dependencies are borrowed from this environment."""
    run("git", "-c", "core.symlinks=false", "clone", ROOT, clone := tmp_path / "clone")
    assert (clone / "voxport/exporters").is_file()
    run(sys.executable, "-m", "venv", home := tmp_path / "venv")
    run(home / "bin/pip", "install", "--no-deps", *how, clone)
    [packages] = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert V6 in run(home / "bin/voxport", "list", cwd=tmp_path)
    assert " -- " in run(home / "bin/voxport", "vad", recording, "--model", built(V6), cwd=tmp_path)
    script = "import voxport.verify.page as page; print(page.__file__, page.page([]))"
    assert run(home / "bin/python", "-c", script, cwd=tmp_path).startswith(str(tmp_path))
