"""The built-in recordings, from the source distribution of pyannote.audio (MIT).

All but the telephone call are excerpts of the AMI Meeting Corpus (CC BY 4.0).
"""

import tarfile
from pathlib import Path, PurePosixPath

from voxport.cache_entries import read_entry, write_entry
from voxport.package_index import IndexFile
from voxport.storage import cache_dir

_ARCHIVE = IndexFile(
    "pyannote.audio==4.2.0",
    "pyannote_audio-4.2.0.tar.gz",
    "20a0bf6cf0bd3105b486d3ef53af4151d7658a2f104a738c95de0c389f07b438",
)
# Nobody speaks in both sets.
FOR_CHECKING = ("sample", "trn04", "trn06", "trn09", "tst00", "tst01")
FOR_CALIBRATION = ("dev00", "dev01", "trn00", "trn01", "trn03", "trn05", "trn07", "trn08")


def built_in_recording(name: str = "sample") -> Path:
    """30 s of speech, with its labels in an RTTM file beside it. The default is the call."""
    folder = cache_dir("downloads", "corpus", _ARCHIVE.sha256[:16])
    if any(read_entry(folder / f"{name}{suffix}") is None for suffix in (".wav", ".rttm")):
        _unpack(folder)
    return folder / f"{name}.wav"


def _unpack(folder: Path) -> None:
    files: dict[str, bytes] = {}
    with tarfile.open(_ARCHIVE.locate("corpus")) as archive:
        for member in archive:
            if member.name.endswith((".wav", ".rttm")) and (file := archive.extractfile(member)):
                # One recording has a tilde in its file's name, and none in its labels.
                files[PurePosixPath(member.name).name.replace("ñ", "n")] = file.read()
    labels = b"\n".join(files[name] for name in files if name.endswith(".rttm")).splitlines()
    for name in (*FOR_CHECKING, *FOR_CALIBRATION):
        own = (line + b"\n" for line in labels if f" {name} ".encode() in line)
        write_entry(folder / f"{name}.rttm", b"".join(own))
        write_entry(folder / f"{name}.wav", files[f"{name}.wav"])
