"""The other toolchains that the tests use. `python -m tests.toolchains.environments LINK` installs
Node.js, and makes LINK a symbolic link to it."""

import sys
from pathlib import Path

from tests.support import ROOT
from voxport.toolchains.environment import ToolchainEnvironment

OLDEST_ONNXRUNTIME = ToolchainEnvironment(
    "onnxruntime-1.17", ("python=3.12",), ("onnxruntime==1.17.0", "numpy<2")
)
# The dependencies of earlier releases, with a torch that still loads TorchScript.
EARLIER_RELEASES = ToolchainEnvironment(
    "earlier-releases",
    ("python=3.12", "pytorch-cpu=2.9", "torchaudio=2.9"),
    (
        *("av<19", "filelock", "kaldi-native-fbank", "kaldi-native-io", "loky", "msgspec"),
        *("onnx==1.24.0", "onnxruntime==1.32.0", "onnxscript", "onnxsim==0.8.1", "platformdirs"),
        *("pooch[progress]", "psutil", "pyannote.audio==4.2.0", "pysubs2", "silero-vad==6.3"),
        *("soundfile", "soxr", "threadpoolctl", "torch==2.9.*", "typer", "unearth"),
    ),
)
NODE = ToolchainEnvironment("node", (f"nodejs={(ROOT / '.node-version').read_text().strip()}",), ())

if __name__ == "__main__":
    NODE.ensure_installed()
    Path(sys.argv[1]).unlink(missing_ok=True)
    Path(sys.argv[1]).symlink_to(NODE.directory)
