from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import console
from voxport.cli.shared import Json, print_json

_COLUMNS = (
    "recording", "DER", "missed", "false alarm", "confusion", "detection error",
    "speech missed", "speech added",
)  # fmt: skip


def command(
    reference: Annotated[Path, typer.Argument(help="An RTTM file, or a folder of them.")],
    hypothesis: Annotated[Path, typer.Argument(help="The RTTM file or folder to score.")],
    collar: Annotated[
        float, typer.Option(help="Seconds left out around each boundary, half on either side.")
    ] = 0.0,
    uem: Annotated[
        Path | None, typer.Option(help="A UEM file or folder: the regions to score.")
    ] = None,
    skip_overlap: Annotated[
        bool, typer.Option("--skip-overlap", help="Leave out where the reference overlaps.")
    ] = False,
    json: Json = False,
) -> None:
    """Print the diarization error rate with its parts, and the speech detection error."""
    from voxport.verify.scoring import rate

    scores = voxport.score(reference, hypothesis, collar=collar, uem=uem, skip_overlap=skip_overlap)
    if json:
        print_json(scores)
        return
    rows = []
    for s in [*scores.recordings, scores.total]:
        parts = [rate(part, s.speaker_time) for part in (s.missed, s.false_alarm, s.confusion)]
        speech = [rate(part, s.speech_time) for part in (s.speech_missed, s.speech_false_alarm)]
        diarization = [f"{share:.2%}" for share in (s.der, *parts)]
        detection = [f"{share:.2%}" for share in (s.detection_error, *speech)]
        rows.append([s.recording, *diarization, *detection])
    console.table(_COLUMNS, rows)
