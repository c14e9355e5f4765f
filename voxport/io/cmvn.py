"""Global mean and variance normalisation: FunASR's am.mvn, and Kaldi's statistics."""

import re
import struct
from pathlib import Path

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io.configuration import MAX_BYTES
from voxport.io.text import lines
from voxport.storage import require_file

# An optional key, Kaldi's mark for binary, the type, and then the rows and the columns.
_BINARY_MATRIX = re.compile(rb"(?:[^\s\0]+ )?\0B([DF])M (\x04.{4}\x04.{4})", re.DOTALL)
_VARIANCE_FLOOR = 1e-20  # as in Kaldi


def read_cmvn(path: Path, width: int) -> Array:
    """[2, width]: what to add, and then what to multiply by."""
    require_file(path, "CMVN file", MAX_BYTES)
    if header := _BINARY_MATRIX.match(content := path.read_bytes()):
        rows, columns = struct.unpack("<xixi", header[2])
        values, dtype = content[header.end() :], np.dtype("<f8" if header[1] == b"D" else "<f4")
        if rows != 2 or len(values) != rows * columns * dtype.itemsize:
            raise InputError(f"{path} is not one whole matrix of Kaldi's CMVN statistics.")
        vectors = _from_statistics(np.frombuffer(values, dtype).astype(float), path)
    else:
        text = " ".join(line for _, line in lines(path, "CMVN file", MAX_BYTES))
        if "<" in text:
            vectors = [_vector(text, f"<{name}>", path) for name in ("AddShift", "Rescale")]
        else:
            vectors = _from_statistics(_vector(text, "", path), path)
    for vector in vectors:
        if len(vector) != width or not (np.abs(vector) < 1e30).all():
            raise InputError(
                f"{path} normalises {len(vector)} values, and the features need {width} finite "
                "ones. Do the mels and the stacking match?"
            )
    return np.array(vectors, np.float32)


def _vector(text: str, after: str, path: Path) -> Array:
    rest = text.partition(after)[2] if after else text
    if not (found := re.match(r"[^\[\]]*\[([^\[\]]*)\]", rest)):
        raise InputError(f"{path} is not a CMVN file: it has no {after or 'bracketed'} vector.")
    try:
        return np.array(found[1].split(), float)
    except ValueError as error:
        raise InputError(f"a vector in {path} holds something other than numbers.") from error


def _from_statistics(values: Array, path: Path) -> list[Array]:
    """Kaldi stores the sums with the count of frames, and then the sums of the squares."""
    if len(values) % 2 or len(values) < 4 or not values[len(values) // 2 - 1] >= 1:
        raise InputError(f"{path} does not hold Kaldi's CMVN statistics: two rows and a count.")
    statistics = values.reshape(2, -1)
    with np.errstate(all="ignore"):  # what is not finite is refused afterwards
        mean, square = statistics[:, :-1] / statistics[0, -1]
        return [-mean, 1 / np.sqrt(np.maximum(square - mean**2, _VARIANCE_FLOOR))]


def cmvn_text(cmvn: Array) -> str:
    """The shift and the scale as the text of an am.mvn file."""
    width = cmvn.shape[1]
    parts = ["<Nnet>", f"<Splice> {width} {width}", "[ 0 ]"]
    for component, values in zip(("AddShift", "Rescale"), cmvn, strict=True):
        numbers = " ".join(f"{value:.9g}" for value in values)
        parts += [f"<{component}> {width} {width}", f"<LearnRateCoef> 0 [ {numbers} ]"]
    return "\n".join([*parts, "</Nnet>\n"])
