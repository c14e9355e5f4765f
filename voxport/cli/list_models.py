from collections.abc import Sequence

import voxport
from voxport import console
from voxport.cli.shared import BUILD, Json, OutDir, print_json


def command(out_dir: OutDir = BUILD, json: Json = False) -> None:
    """List the models, their targets, and how many of their files are built."""
    models = voxport.list(out_dir=out_dir)
    if json:
        print_json(models)
        return
    groups: dict[str, list[Sequence[str]]] = {}
    for model in models:
        heading = f"Checked on {model.tested_on}, for {', '.join(model.targets)}"
        task, built = model.task.partition(",")[0], str(len(model.built))
        groups.setdefault(heading, []).append((model.name, task, model.licence, built))
    rows = (row for heading, members in groups.items() for row in (heading, *members))
    console.table(("model", "task", "licence", "built"), rows)
    console.line("--json also gives each model's source and the paths of its built files.")
