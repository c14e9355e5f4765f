"""The key that says whether a file must be built again."""

from collections.abc import Sequence

from voxport.extras import present_tools
from voxport.io.recording import Recording
from voxport.storage import code_fingerprint, fingerprint


def build_key(audio: Sequence[Recording], *inputs: object) -> str:
    """A key that covers all of voxport's code, the libraries, the recordings and `inputs`."""
    recordings = [recording.key(exact=True) for recording in audio]
    return fingerprint(code_fingerprint(), present_tools(), recordings, *inputs)
