import functools
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from benchmarks import nemo_configs, nemo_models
from tests.with_nemo import training
from voxport.storage import fingerprint

TRAINERS = {
    "sortformer": ("sortformer", functools.partial(training.sortformer, False)),
    "sortformer-streaming": ("sortformer-streaming", functools.partial(training.sortformer, True)),
    "by-frame": ("marblenet", functools.partial(training.marblenet, True, False)),
    "by-window": ("marblenet", functools.partial(training.marblenet, False, True)),
    "titanet": ("titanet", training.titanet),
}


@pytest.fixture(scope="session")
def trained(cli, speech, pytestconfig):
    """NeMo's model as restored from its .nemo file, and the folder that a user's export gives."""
    code = [Path(module.__file__).read_bytes() for module in (training, nemo_models, nemo_configs)]
    key = fingerprint(*code, [bool(nemo_configs.locate(name)) for name in nemo_configs.FILES])
    home = pytestconfig.cache.mkdir(f"nemo-{key}")

    @functools.cache
    def get(name):
        model, train = TRAINERS[name]
        with FileLock(home / f"{name}.lock"):
            if not (archive := home / f"{name}.nemo").exists():
                torch.set_num_threads(1)  # the same weights, however many cores there are
                train(speech).save_to(str(archive))
            cli("export", model, "--checkpoint", archive, "--name", name, "--out-dir", home)
        return training.restored(home / name), home / name

    return get
