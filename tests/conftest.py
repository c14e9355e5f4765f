import contextlib
import functools
import http.server
import io
import logging
import os
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import hypothesis
import pytest
import soundfile
from filelock import FileLock

import voxport
from benchmarks.files import PEERS
from tests.support import CAMPPLUS, PYANNOTE, ROOT, SHARED, unavailable
from voxport.cli import main
from voxport.converters.rknn import librknnrt
from voxport.exporters import RECIPES
from voxport.storage import cache_dir, sha256_of
from voxport.verify.recordings import built_in_recording

MOCKS = ROOT / "tests" / "mocks"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("VOXPORT_EXAMPLES", "100")),
)
hypothesis.settings.load_profile("seeded")
if (SHARED / "models").is_dir():
    os.environ.setdefault("VOXPORT_MODELS", str(SHARED / "models"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """So that no test's export is found by name afterwards. What is slow to get is shared."""
    own = tmp_path_factory.mktemp("cache")
    for part in ("checkpoints", "downloads", "locks", "references", "toolkits"):
        (own / part).symlink_to(cache_dir(part))
    with mock.patch.dict(os.environ, VOXPORT_CACHE=str(own)):
        yield


@pytest.fixture(scope="session")
def cli():
    """The command line, in this process so that torch is imported only once."""

    def run(*arguments, code=0):
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["voxport", *map(str, arguments)]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as exit,
        ):
            main()
        logging.getLogger("voxport").handlers = []
        assert (exit.value.code or 0) == code, out.getvalue() + err.getvalue()
        errors = [line for line in err.getvalue().splitlines() if line.startswith("error: ")]
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), errors=errors)

    return run


@pytest.fixture(scope="session")
def refusal(cli):
    """The one error line of a command that must fail."""

    def run(*arguments, code=2):
        [error] = cli(*arguments, code=code).errors
        return error

    return run


@pytest.fixture(scope="session")
def weights():
    """A model's pinned source file."""

    def locate(model):
        try:
            return RECIPES[model].source.locate()
        except voxport.VoxportError as error:
            return unavailable(str(error))

    return locate


@pytest.fixture(scope="session")
def built(cli, weights, pytestconfig):
    """A model's folder after `export` and `quantize`. Shared: change only a `copy_of` it."""
    # Kept between runs: the commands themselves rebuild whatever is out of date.
    out_dir = pytestconfig.cache.mkdir("build")

    @functools.cache
    def folder(model):
        weights(model)
        with FileLock(out_dir / f"{model}.lock"):
            cli("export", model, "--out-dir", out_dir)
            cli("quantize", out_dir / model)
        return out_dir / model

    return folder


@pytest.fixture(scope="session")
def checkpoint(weights):
    """A model's pinned weights: the copy in ../shared, or else a download."""

    def locate(model):
        copy = SHARED / "test-models" / model / RECIPES[model].source.file_name
        return copy if copy.is_file() else weights(model)

    return locate


@pytest.fixture(scope="session")
def campplus_checkpoint(checkpoint):
    return checkpoint(CAMPPLUS)


@pytest.fixture(scope="session")
def campplus(cli, built, campplus_checkpoint, pytestconfig):
    """Its folder, beside a link to the segmentation model's."""
    out_dir = pytestconfig.cache.mkdir("build-funasr")
    with FileLock(out_dir / "lock"):
        segmentation = built(PYANNOTE)
        if not (out_dir / PYANNOTE).exists():
            (out_dir / PYANNOTE).symlink_to(segmentation)
        cli("export", CAMPPLUS, "--checkpoint", campplus_checkpoint, "--out-dir", out_dir)
        cli("quantize", out_dir / CAMPPLUS)
    return out_dir / CAMPPLUS


@pytest.fixture
def copy_of(built, tmp_path):
    return lambda model: Path(shutil.copytree(built(model), tmp_path / "build" / model))


@pytest.fixture(scope="session")
def converted(cli, built, tmp_path_factory, pytestconfig):
    """A copy of a model's folder after the bare `convert` for rk3588."""

    @functools.cache
    def folder(model):
        # Shared between workers and suites, since the simulator takes up to a minute a model.
        source = built(model)
        out_dir = pytestconfig.cache.mkdir(
            f"rknn-{model}-{sha256_of(source / 'manifest.json')[:16]}"
        )
        with FileLock(out_dir / "lock"):
            if not (out_dir / model / "manifest.json").exists():
                shutil.copytree(source, out_dir / model, dirs_exist_ok=True)
            cli("convert", "rknn", "--target-platform", "RK3588", "--out-dir", out_dir)
            return Path(shutil.copytree(out_dir / model, tmp_path_factory.mktemp("rknn") / model))

    return folder


@pytest.fixture(scope="session")
def recording():
    return built_in_recording()


@pytest.fixture(scope="session")
def published():
    """A published file of a model's own source, by its name in the benchmarks."""

    def locate(model, name):
        [(recipe, peers)] = [(recipe, peers) for recipe, _, peers in PEERS if recipe.name == model]
        try:
            return replace(recipe.source, path=peers[name][0], sha256=peers[name][1]).locate()
        except voxport.VoxportError as error:
            return unavailable(str(error))

    return locate


@pytest.fixture(scope="session")
def speech(recording):
    return soundfile.read(recording, dtype="float32")[0]


@pytest.fixture
def warnings(monkeypatch):
    """A function that gives the warnings that voxport has logged in this process."""
    records = []
    monkeypatch.setattr(logging.Logger, "handle", lambda _, record: records.append(record))
    return lambda: [
        record.getMessage()
        for record in records
        if record.name.startswith("voxport") and record.levelno == logging.WARNING
    ]


@pytest.fixture(scope="session")
def mock_librknnrt(tmp_path_factory):
    library = tmp_path_factory.mktemp("board") / "mock.so"
    compiler_options = ["-shared", "-fPIC", "-Wall", "-Werror"]
    subprocess.run(["cc", *compiler_options, "-o", library, MOCKS / "librknnrt.c"], check=True)
    library.with_name(librknnrt.LIBRARY_NAME).symlink_to(library)
    return library


@pytest.fixture
def board(monkeypatch, mock_librknnrt):
    """Installs the mock of Rockchip's runtime, which runs an ONNX `graph` for any .rknn file."""

    def install(graph, chip="rk3588"):
        backend = shlex.join([sys.executable, str(MOCKS / "npu_backend.py"), str(graph)])
        # The dynamic loader reads LD_LIBRARY_PATH only when a process starts.
        monkeypatch.setattr(librknnrt, "LIBRARY_NAME", str(mock_librknnrt))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(mock_librknnrt.parent), prepend=os.pathsep)
        monkeypatch.setenv("MOCK_NPU_BACKEND", backend)
        monkeypatch.setenv("MOCK_NPU_CHIP", chip)

    return install


@pytest.fixture
def server():
    """A web server on loopback. `files` maps a path to (status, headers, body)."""
    files, requests = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self)
            status, headers, body = files.get(
                self.path, (404, {"X-Error-Code": "EntryNotFound"}, b"")
            )
            self.send_response(status)
            for key, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{httpd.server_port}", files=files, requests=requests
        )
        httpd.shutdown()


pytest_plugins = ["tests.foreign_files", "tests.manual"]
