"""Real installs run in the tests of RKNN, of onnxruntime 1.17 and of earlier releases."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import in_new_process, small_network
from tests.terminal import on_terminal
from voxport.toolchains.environment import InstallationError, ToolchainEnvironment
from voxport.toolchains.worker import WorkerExitError, start_worker

ENVIRONMENT = ToolchainEnvironment("example", ("python=3.12",), ())
INSTALL_SCRIPT = (
    "from voxport import progress; from voxport.toolchains.environment import ToolchainEnvironment"
    f"\nwith progress.enabled(): {ENVIRONMENT!r}.ensure_installed()"
)


@pytest.fixture(autouse=True)
def toolkits_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "toolkits"


def test_ensure_installed_installs_once_for_concurrent_callers(monkeypatch):
    prefixes = []

    def install_packages(_, prefix, download_directory):
        prefixes.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        time.sleep(0.2)
        (prefix / "bin" / "python").touch()

    monkeypatch.setattr(ToolchainEnvironment, "_install_packages", install_packages)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: ENVIRONMENT.ensure_installed().exists(), range(3)))
    assert len(prefixes) == 1


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_ensure_installed_recovers_from_an_interrupted_install(toolkits_directory, signal_number):
    # A process that a shell starts in the background inherits an ignored SIGINT.
    script = f"import signal; signal.signal(2, signal.default_int_handler)\n{INSTALL_SCRIPT}"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not any(toolkits_directory.glob("*/downloads/packages/*")):
            time.sleep(0.01)
        process.send_signal(signal_number)
    assert process.returncode != 0
    assert not ENVIRONMENT.directory.exists()

    terminal_lines = on_terminal(streams=("stderr",), program=("-c", INSTALL_SCRIPT))
    assert any("conda-forge" in line and "packages" in line for line in terminal_lines)
    assert subprocess.check_output([ENVIRONMENT.python, "-V"]).startswith(b"Python 3.12.")
    assert [path for path in toolkits_directory.iterdir() if path.is_dir()] == [
        ENVIRONMENT.directory
    ]


@pytest.mark.slow
def test_ensure_installed_reports_the_pip_error(toolkits_directory, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    environment = ToolchainEnvironment("example", ("python=3.12",), ("numpy==0.0.1",))
    with pytest.raises(InstallationError, match=r"No matching distribution found for numpy==0"):
        environment.ensure_installed()
    assert not [path for path in toolkits_directory.iterdir() if path.is_dir()]


def test_convert_rknn_offline_names_toolkit_python(server, toolkits_directory, tmp_path):
    result = in_new_process(
        *("convert", "rknn", "--target-platform", "rk3588", "--unchecked"),
        *("--in-model", small_network(tmp_path / "net.onnx")),
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy"), server.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "from conda-forge" in result.stderr.splitlines()[-1]
    assert "pass --toolkit-python" in result.stderr.splitlines()[-1]
    assert not [path for path in toolkits_directory.iterdir() if path.is_dir()]


def test_worker_returns_arrays_and_reports_its_exit(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\ndef create_handler(): return lambda inputs: [inputs[1] + 1, os.getpid()]"
    )
    with start_worker(sys.executable, script, tmp_path) as worker:
        incremented, process_id = worker.run([np.zeros(1), np.arange(3)])
        assert incremented.tolist() == [1, 2, 3]
        with pytest.raises(WorkerExitError, match="IndexError"):
            worker.run([])
    with pytest.raises(ProcessLookupError):
        os.kill(int(process_id), 0)
