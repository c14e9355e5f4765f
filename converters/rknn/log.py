"""What the compiler's log says about a build. Its return code alone cannot be trusted."""

import re
from collections import Counter

from voxport.converters.rknn.platforms import Platform, missing_operators
from voxport.errors import VoxportError
from voxport.metadata.manifest import Compilation

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OPERATOR = re.compile(r"\] \d+ +(\w+) +\w+ +(NPU|CPU|GPU) ")
_CONSTANT = re.compile(r" (INT8|INT16|FLOAT16) +\(.*\| .*0x([0-9a-f]+)\s*$", re.MULTILINE)
# The column "Cycles(DDR/NPU/Total)". Operators that the compiler has no estimate for show 0.
_CYCLES = re.compile(r"\] \d+ +\w+ +\w+ +NPU .* \d+/\d+/([1-9]\d*) ")
_OVERFLOW = "REGTASK: The bit width of field value exceeds the limit"


def read(log: str, platform: Platform, toolkit_version: str, file_bytes: int) -> Compilation:
    """The build's figures. Raises if a board would get it wrong, which the simulator misses."""
    if overflows := log.count(_OVERFLOW):
        raise VoxportError(
            f"the build for {platform.name} overflowed hardware registers {overflows} times, so it "
            "would give wrong results on the board. A tensor, kernel or stride is too large."
        )
    table = log.rpartition("Network Layer Information Table")[2]
    placed = [pair for pair in _OPERATOR.findall(table) if not pair[0].endswith("putOperator")]
    if not placed:
        raise VoxportError("the toolkit's log lists no operators, so the build cannot be checked.")
    on_cpu = Counter(kind for kind, place in placed if place != "NPU")
    if unsupported := missing_operators(platform.name, on_cpu):
        raise VoxportError(
            f"unsupported operators for {platform.name}: {', '.join(unsupported)}. "
            "The compiler leaves them to the CPU, and Rockchip does not list them for that chip's."
        )
    weights: Counter[bool] = Counter()
    for dtype, size in _CONSTANT.findall(table.partition("Const Tensor Information Table")[2]):
        weights[dtype == "INT8"] += int(size, 16) // (1 if dtype == "INT8" else 2)
    cycles = [int(total) for total in _CYCLES.findall(table)]
    return Compilation(
        platform=platform.name,
        toolkit_version=toolkit_version,
        npu_operators=Counter(kind for kind, place in placed if place == "NPU"),
        cpu_operators=on_cpu,
        file_bytes=file_bytes,
        weight_bytes=_memory(table, "Weight"),
        internal_bytes=_memory(table, "Internal"),
        int8_weight_share=round(weights[True] / max(weights.total(), 1), 4),
        estimated_cycles=sum(cycles),
        estimated_operators=len(cycles),
    )


def _memory(log: str, kind: str) -> int:
    found = re.search(rf"Total {kind} Memory Size: ([\d.e+]+)KB", log)
    if not found:
        raise VoxportError(f"the toolkit's log gives no {kind.lower()} memory size.")
    return round(float(found[1]) * 1024)


def cause_of_failure(log: str) -> str:
    """The one line of a failed run's log that says why."""
    lines = [line.strip() for line in _COLOUR.sub("", log).splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\w*: ", line)]
    logged = [line for line in lines if line.startswith("E ")]
    useful = [line for line in raised + logged if "Traceback" not in line] or lines[-1:]
    return useful[0][:400].rstrip(".!") if useful else "it stopped without a message"
