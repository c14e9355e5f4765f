"""What a user sees of a command in a new process."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

from tests.support import in_new_process


def on_terminal(*arguments, streams=("stdout",), program=("-m", "voxport"), code=0):
    """The lines that an 80x24 pseudo-terminal gets from these streams, less the escape codes."""
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(its_end, (24, 80))
    clean = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")}
    ends = {
        s: its_end if s in streams else subprocess.DEVNULL for s in ("stdin", "stdout", "stderr")
    }
    command, received = [sys.executable, *program, *map(str, arguments)], b""
    with subprocess.Popen(command, env=clean | {"TERM": "xterm"}, **ends) as process:
        os.close(its_end)
        with suppress(OSError):  # how Linux reports the end
            while part := os.read(terminal, 1 << 16):
                received += part
    os.close(terminal)
    assert process.returncode == code, received.decode()
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", received.decode()).splitlines()


def assert_exports_without_chatter(model, checkpoint, out_dir):
    done = in_new_process(
        "export", model, "--checkpoint", checkpoint, "--out-dir", out_dir, "--json"
    )
    assert json.loads(done.stdout)["passed"], done.stderr
    assert {line.split()[0] for line in done.stderr.splitlines()} <= {"Exporting", "Loading"}
