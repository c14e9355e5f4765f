"""The kinds of audio file that voxport opens, and what a reader gives for one."""

from collections.abc import Iterator
from typing import NamedTuple

from voxport.arrays import Array

BLOCK_VALUES = 1 << 17
MAX_CHANNELS = 64  # the most that FFmpeg's resampler takes
# FFmpeg's name for each container that we open, with the suffixes by which a folder is searched.
# Playlists are left out, since they would have FFmpeg open other files.
CONTAINERS = {
    "aac": "aac adts",
    "ac3": "ac3",
    "aiff": "afc aif aifc aiff",
    "amr": "amr awb",
    "ape": "ape",
    "asf": "asf wma wmv",
    "au": "au snd",
    "avi": "avi",
    "caf": "caf",
    "dts": "dts",
    "eac3": "eac3 ec3",
    "flac": "flac",
    "flv": "flv",
    "matroska": "mka mkv weba webm",
    "mov": "3g2 3ga 3gp 3gpp f4a f4v isma ismv m4a m4b m4r m4v mov mp4 qt",
    "mp3": "m2a mp2 mp3 mpa mpga",
    "mpeg": "mpeg mpg vob",
    "mpegts": "m2t m2ts mts ts",
    "nistsphere": "nist sph",
    "ogg": "oga ogg ogv opus spx",
    "tta": "tta",
    "w64": "w64",
    "wav": "bwf rf64 wav wave",
    "wv": "wv",
}
SUFFIXES = tuple(f".{suffix}" for names in CONTAINERS.values() for suffix in names.split())


class Sound(NamedTuple):
    rate: int
    blocks: Iterator[Array]  # float32, [samples, channels]
    first: int = 0  # where the first block starts, in samples
    seconds: float | None = None  # by the header, which may be wrong
