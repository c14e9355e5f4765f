"""A cached environment with its own Python from conda-forge. It needs no installed program."""

import asyncio
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from voxport import progress
from voxport.errors import VoxportError, first_line
from voxport.extras import installed
from voxport.storage import cache_dir, fingerprint

log = logging.getLogger(__name__)


class InstallationError(VoxportError):
    """An environment's packages could not be resolved, downloaded or installed."""


@dataclass(frozen=True)
class ToolchainEnvironment:
    name: str
    conda_packages: tuple[str, ...]  # one of them selects the Python version
    pip_requirements: tuple[str, ...]
    pip_requirements_without_dependencies: tuple[str, ...] = ()

    @property
    def directory(self) -> Path:
        return cache_dir("toolkits") / f"{self.name}-{fingerprint(self)}"

    @property
    def python(self) -> Path:
        return self.directory / "bin" / "python"

    def ensure_installed(self) -> Path:
        """Install the environment unless it is cached, and return its Python executable."""
        directory = self.directory
        with FileLock(f"{directory}.lock"):
            if not directory.exists():
                log.info("Installing %s into %s (first use only).", self.name, directory)
                prefix = f"{directory.name}.partial"
                for abandoned in directory.parent.glob(f"{prefix}*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                # The final rename is atomic, so an interrupted install never looks complete.
                with tempfile.TemporaryDirectory(
                    prefix=prefix, dir=directory.parent, ignore_cleanup_errors=True
                ) as staging:
                    self._install_packages(Path(staging, "prefix"), Path(staging, "downloads"))
                    Path(staging, "prefix").rename(directory)
        return self.python

    def _install_packages(self, prefix: Path, download_directory: Path) -> None:
        installed("py-rattler")
        with progress.task(f"Installing {self.name}", 3, "steps") as advance:
            try:
                asyncio.run(self._install_conda_packages(prefix, download_directory))
            except Exception as error:  # rattler's errors share no narrower base class
                raise InstallationError(
                    f"cannot install {self.name}'s Python from conda-forge: {first_line(error)}."
                ) from error
            advance(1)
            self._run_pip(prefix, self.pip_requirements)
            advance(1)
            self._run_pip(prefix, self.pip_requirements_without_dependencies, "--no-deps")
            advance(1)

    async def _install_conda_packages(self, prefix: Path, download_directory: Path) -> None:
        import rattler

        client = rattler.Client.from_config(rattler.Config.load_from_default_locations("voxport"))
        records = await rattler.solve(
            ["conda-forge"],
            [*self.conda_packages, "pip"],
            gateway=rattler.Gateway(download_directory / "index", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )

        class Reporter(rattler.InstallerReporter):
            def __init__(self, advance: Callable[[float], None]) -> None:
                self._advance = advance

            def on_transaction_operation_complete(self, operation: int) -> None:
                self._advance(1)

        with progress.task("conda-forge", len(records), "packages") as advance:
            await rattler.install(
                records,
                prefix,
                cache_dir=download_directory / "packages",
                client=client,
                reporter=Reporter(advance),  # type: ignore[abstract]  # the rest have defaults
                alternative_target_prefix=self.directory,
            )

    def _run_pip(self, prefix: Path, requirements: Sequence[str], *options: str) -> None:
        if not requirements:
            return
        pip = [str(prefix / "bin" / "python"), "-I", "-m", "pip", "install"]
        result = subprocess.run(
            [*pip, "--no-input", "--no-user", *options, *requirements],
            # pip does not count a conda prefix as a virtual environment.
            env=os.environ | {"PIP_REQUIRE_VIRTUALENV": "0"},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            lines = (result.stdout + result.stderr).strip().splitlines() or ["no message"]
            cause = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
            raise InstallationError(f"pip cannot install {self.name}: {cause.rstrip('.')}.")
