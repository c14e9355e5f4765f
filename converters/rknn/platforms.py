"""The Rockchip chips, and what differs between them."""

from collections.abc import Iterable

from msgspec import Struct

from voxport.errors import InputError

# The operators that the board's runtime can run on its CPU, by Rockchip's operator list 2.3.2.
# The compiler puts any other there too, without a word, and the board then refuses the file.
CPU_OPERATORS = frozenset(
    """Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose
    ConvTransposePad Cos DataConvert DepthToSpace Div Equal Erf Exp Expand Flatten Floor Gather
    GatherElements Greater GreaterOrEqual GRU InstanceNormalization LayerNormalization Less
    LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool MaxRoiPool MaxUnpool Min Mod Mul
    Not OneHot Pad PassThrough Pow ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Reorg Reshape
    ReshapeTranspose Resize ReverseSequence RoiAlign Round ScatterND Sigmoid Sin Slice Softmax
    SoftmaxMask SpaceToDepth Split Sqrt Squeeze Sub Tanh Tile TopK Transpose TransposeReshape
    Upsample Where exDataConvert exGRU exGelu exGlu exHardSwish exLRN exLayerNorm
    exMeanVarianceNormalization exMish exNorm exProposal exRMSNorm exSoftmax13 exSwish exSwooshL
    exSwooshR exWindow""".split()  # noqa: SIM905
)
_SMALL_CHIP_OPERATORS = frozenset(
    """Concat DataConvert Div Exp Gather ReduceL2 ReduceMax Reshape ScatterND Softmax exDataConvert
    exLayerNorm""".split()  # noqa: SIM905
)


class Platform(Struct, frozen=True):
    name: str
    cores: int = 1
    fp16: bool = True
    int8: bool = True
    max_width: int = 8192  # of a convolution's or a pooling's input
    cpu_operators: frozenset[str] = CPU_OPERATORS
    zero_copy_only: bool = False  # its runtime lacks rknn_inputs_set and rknn_outputs_get


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("rk3562"),
        Platform("rk3566"),
        Platform("rk3568"),
        Platform("rk3576", cores=2),
        Platform("rk3588", cores=3),
        Platform("rv1126b"),
        # Rockchip's documents name no CPU operator that runs on it.
        Platform(
            "rk2118", int8=False, max_width=1024, cpu_operators=frozenset(), zero_copy_only=True
        ),
        Platform("rv1103", fp16=False, cpu_operators=_SMALL_CHIP_OPERATORS, zero_copy_only=True),
        Platform("rv1103b", fp16=False, cpu_operators=_SMALL_CHIP_OPERATORS, zero_copy_only=True),
        Platform("rv1106", fp16=False, cpu_operators=_SMALL_CHIP_OPERATORS, zero_copy_only=True),
    )
}


def explain_unsupported_runtime(names: Iterable[str]) -> str | None:
    """Why voxport cannot run a file for these platforms on the board, or None if it can."""
    for name in names:
        if name in PLATFORMS and PLATFORMS[name].zero_copy_only:
            return f"{name}'s runtime has only the zero-copy API, which voxport does not call"
    return None


def missing_operators(name: str, on_cpu: Iterable[str]) -> list[str]:
    """Those of a build's CPU operators that the chip's runtime lacks."""
    return sorted({*on_cpu} - PLATFORMS[name].cpu_operators) if name in PLATFORMS else []


def choose(names: Iterable[str], precision: str) -> list[Platform]:
    """The chips with these names. `all` stands for every chip that computes in `precision`."""
    able = [p for p in PLATFORMS.values() if (p.int8 if precision == "int8" else p.fp16)]
    chosen = []
    for name in (name.strip().lower() for name in names):
        if name == "all":
            chosen += able
        elif name not in PLATFORMS:
            raise InputError(f"unknown platform {name!r}. Choose from {', '.join(PLATFORMS)}, all.")
        elif PLATFORMS[name] in able:
            chosen.append(PLATFORMS[name])
        elif precision == "int8":
            raise InputError(f"{name} has no int8 arithmetic. Use `precision` fp16.")
        else:
            raise InputError(
                f"{name} runs only quantized models, so it has no fp16 build. "
                "Use `precision` int8, which writes a file only if it holds the gate."
            )
    if not chosen:
        raise InputError("no platform was given. Pass `target_platform` rk3588, for example.")
    return list(dict.fromkeys(chosen))
