"""A kit's README: the commands that install voxport, check the files and run them."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from voxport.metadata.contract import Contract
from voxport.tasks.embedding import Embedding
from voxport.tasks.vad import Vad

NAME, SAMPLE = "README.md", "call.wav"
_PYTHON_VERSION = "3.14"  # the newest for which onnxruntime has a build
_VOXPORT = ".venv/bin/voxport"
_TEXT = """\
# A voxport kit

Copy this folder to {machine}, and run these commands in it.

## Install

voxport needs Python {python}, and a board's image usually has an older one. These commands
install uv, which finds or downloads Python {python} and leaves the system's Python unchanged. On
Debian and Ubuntu, the first command needs the package python3-venv. pip then takes voxport from
the wheel in this folder, and downloads the other packages.{board}

```sh
python3 -m venv --clear .uv
.uv/bin/python -m pip install uv
.uv/bin/uv venv --clear --seed --python {python} .venv
{install}
```

## Check

This compares each file with the stored outputs of its reference model, and prints its verdict,
latency and real-time factor. The exit status is 0 only if every file passes.{recipe}

```sh
{voxport} verify .
```

## Run

```sh
{run}
```

`{sample}` and the built-in speech in `speech.npz` come from the source distribution of
pyannote.audio (MIT). The meetings among them are excerpts of the AMI Meeting Corpus (CC BY 4.0).
"""
_BOARD = """
The NPU needs no Python package: voxport calls the `librknnrt.so` of the board's image."""
_RECIPE = """
If your recipe's front end is a function, copy the recipe too, and add `--recipe FILE` to the
commands that run its model."""


def readme(
    wheel: str,
    packages: Sequence[str],
    chips: Sequence[str],
    contracts: Mapping[str, Contract],
    *,
    has_recipe: bool,
) -> str:
    """`contracts` has each file that the user asked for, by its name in the kit."""
    return _TEXT.format(
        machine=f"the {' or '.join(chips)} board" if chips else "the machine that runs the models",
        install=shlex.join([".venv/bin/python", "-m", "pip", "install", f"./{wheel}", *packages]),
        python=_PYTHON_VERSION,
        board=_BOARD * bool(chips),
        recipe=_RECIPE * has_recipe,
        voxport=_VOXPORT,
        run="\n".join(shlex.join([_VOXPORT, *words]) for words in _commands(contracts)),
        sample=SAMPLE,
    )


def _commands(contracts: Mapping[str, Contract]) -> Iterator[list[str]]:
    """A command for each pipeline that the files make up, and `show` for a file in none."""
    # With ./ in front, no name is taken for an option.
    paths = {f"./{name}": contract for name, contract in contracts.items()}
    embeddings = [path for path, contract in paths.items() if contract.task == Embedding.task]
    commands = []
    for path, contract in paths.items():
        kind, diarize = contract.diarization, ["diarize", SAMPLE, "--model", path]
        partners = [e for e in embeddings if paths[e].sample_rate == contract.sample_rate]
        if any(metric.name == "detection error" for metric in contract.user_metrics()):
            commands.append(["vad", SAMPLE, "--model", path])
        if path in embeddings:
            commands.append(["embed", SAMPLE, "--model", path, "--out-dir", "voices"])
        elif contract.task == Vad.task:
            commands += [[*diarize, "--embedding", e, "--pipeline", "cascade"] for e in partners]
        elif kind and kind.clusters:
            commands += [[*diarize, "--embedding", e] for e in partners]
        elif kind and not kind.enrols_with:
            commands.append(diarize)
    yield from commands
    yield from (["show", path] for path in paths if not any(path in words for words in commands))
