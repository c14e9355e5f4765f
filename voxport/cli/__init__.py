"""The command line: one file a command, each a thin layer over the function of the same name."""

import inspect
import logging
import re
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

import voxport
from voxport import progress
from voxport.cli import metadata
from voxport.console import printable
from voxport.errors import VoxportError

_COMMANDS = """list_models export quantize convert verify show vad diarize embed score features
    bench board_kit doctor""".split()  # noqa: SIM905

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name in _COMMANDS:
    _module = import_module(f"voxport.cli.{_name}")
    app.command(_name.removesuffix("_models").replace("_", "-"))(_module.command)
app.add_typer(metadata.app, name="metadata")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"voxport {voxport.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Print the version and exit.")


@app.callback(help=voxport.__doc__)
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def with_flags(text: str) -> str:
    """Messages name an option as Python callers do, in backticks. Here it is a flag."""
    commands = (command.callback for command in app.registered_commands if command.callback)
    options = {name for command in commands for name in inspect.signature(command).parameters}
    return re.sub(
        r"`(\w+)`", lambda m: f"--{m[1].replace('_', '-')}" if m[1] in options else m[0], text
    )


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        with suppress(OSError):  # a closed stderr must not stop the work
            progress.note(printable(with_flags(text) if "`" in text else text))


def main() -> None:
    logger = logging.getLogger("voxport")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    # As with Ctrl-C, this unwinds the stack: children end and partial files go.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with progress.enabled():
            app(prog_name="voxport")
    except Exception as error:
        from voxport.version_conflicts import describe_version_conflict

        conflict = describe_version_conflict(error)
        if not (conflict or isinstance(error, VoxportError | OSError)):
            raise
        for line in (conflict or with_flags(str(error))).splitlines():
            print(f"error: {printable(line)}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, VoxportError) and not conflict else 1)
