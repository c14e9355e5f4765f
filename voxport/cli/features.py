from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import console
from voxport.cli import shared


def command(
    audio: shared.Recordings,
    config: Annotated[
        Path | None, typer.Option(help="A FunASR config.yaml. An am.mvn beside it is used too.")
    ] = None,
    target_rate: Annotated[
        int | None, typer.Option(help="Resample to this rate. Default: 16000.")
    ] = None,
    mels: Annotated[int | None, typer.Option(help="Default: 80.")] = None,
    frame_length: Annotated[float | None, typer.Option(help="In ms. Default: 25.")] = None,
    frame_shift: Annotated[float | None, typer.Option(help="In ms. Default: 10.")] = None,
    window: Annotated[
        str | None,
        typer.Option(help="hamming (the default), povey, hanning, rectangular, blackman."),
    ] = None,
    snip_edges: Annotated[
        bool | None, typer.Option(help="Keep only frames that lie inside the audio. Default: yes.")
    ] = None,
    lfr_m: Annotated[int | None, typer.Option(help="Frames in each stack. Default: 1.")] = None,
    lfr_n: Annotated[int | None, typer.Option(help="Frames between stacks. Default: 1.")] = None,
    peak_normalize: Annotated[
        bool, typer.Option("--peak-normalize", help="First scale each recording to a peak of 1.")
    ] = False,
    cmvn: Annotated[
        Path | None, typer.Option(help="Normalise by this am.mvn, or by Kaldi's statistics.")
    ] = None,
    utterance_norm: Annotated[
        str | None, typer.Option(help="Normalise each recording: mean, mean-variance or funasr.")
    ] = None,
    vad: Annotated[
        str | None, typer.Option(metavar="FILE|MODEL", help="Keep only the frames of speech.")
    ] = None,
    spec_augment: Annotated[
        bool, typer.Option("--spec-augment", help="Warp and mask the features, for training.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The seed of --spec-augment.")] = 0,
    compute_cmvn: Annotated[
        Path | None, typer.Option(help="Write the corpus's statistics to this am.mvn instead.")
    ] = None,
    channel: shared.Channel = None,
    sample_rate: shared.SampleRate = 16_000,
    format: Annotated[str, typer.Option(help="npy, or ark for feats.ark and feats.scp.")] = "npy",
    out_dir: shared.ResultsDir = None,
    plot: shared.Plot = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    threads: shared.Threads = 1,
    build_dir: shared.OutDir = shared.BUILD,
) -> None:
    """Write Kaldi fbank features, as FunASR computes them. Default: into the folder `features`."""
    options = {**locals(), "audio": shared.one_or_all(audio)}
    if not compute_cmvn:
        options["out_dir"] = out_dir or Path("features")
    for path in voxport.features(**options):
        console.line(str(path))
