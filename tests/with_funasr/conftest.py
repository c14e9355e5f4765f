import pytest
from filelock import FileLock


@pytest.fixture(scope="session")
def fsmn_checkpoint(checkpoint):
    return checkpoint("fsmn-vad").parent


@pytest.fixture(scope="session")
def fsmn(cli, fsmn_checkpoint, pytestconfig):
    out_dir = pytestconfig.cache.mkdir("build-funasr")
    with FileLock(out_dir / "fsmn.lock"):
        cli("export", "fsmn-vad", "--checkpoint", fsmn_checkpoint, "--out-dir", out_dir)
        cli("quantize", out_dir / "fsmn-vad")
    return out_dir / "fsmn-vad"
