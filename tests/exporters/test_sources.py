import hashlib
import json

import pytest
from huggingface_hub import constants, hf_api

from voxport import VoxportError
from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.exporters.sources import GitHubFile, from_hub, hub_id_in
from voxport.metadata.manifest import Credit

CONTENT = b"weights" * 1000
COMMIT = "c" * 40


@pytest.fixture
def source(server, monkeypatch, tmp_path):
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path))
    monkeypatch.setattr(GitHubFile, "url", f"{server.url}/w.jit")
    digest = hashlib.sha256(CONTENT).hexdigest()
    return GitHubFile(
        model="m", path="w.jit", sha256=digest, credit=Credit(), repository="", revision=""
    )


def test_a_download_shows_progress_and_is_cached(source, server, capsys):
    server.files["/w.jit"] = 200, {}, CONTENT
    assert source.locate().read_bytes() == source.locate().read_bytes() == CONTENT
    assert len(server.requests) == 1
    assert "%|" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((200, {}, b"other"), "sha256"),
        ((200, {"Content-Length": len(CONTENT)}, CONTENT[:99]), "cannot download"),
        ((404, {}, b""), "cannot download"),
    ],
)
def test_a_bad_download_leaves_nothing(source, server, tmp_path, response, cause):
    server.files["/w.jit"] = response
    with pytest.raises(VoxportError, match=cause):
        source.locate()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert hub_id_in("pyannote/segmentation-3.0@v1") == ("pyannote/segmentation-3.0", "v1")
    assert hub_id_in("a/b/embedding/@refs/pr/1") == ("a/b/embedding", "refs/pr/1")
    assert not any(map(hub_id_in, ["a/last.CKPT", "./a/b", "/a/b", "runs/b/c", "a/b/../c"]))


@pytest.fixture
def publish(server, monkeypatch, tmp_path):
    """Puts files in the repository Some/Model, on a hub on loopback. Each holds its own name."""
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)

    def put(*names):
        listing = {"id": "Some/Model", "siblings": [{"rfilename": name} for name in names]}
        for end in ("", f"/revision/{COMMIT}"):
            server.files[f"/api/models/Some/Model{end}"] = 200, {}, json.dumps(listing).encode()
        for name in names:
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(name.encode()).hexdigest()}
            for revision in ("main", COMMIT):
                server.files[f"/Some/Model/resolve/{revision}/{name}"] = 200, headers, name.encode()

    return put


@pytest.mark.parametrize(
    ("hub_id", "pattern", "files"),
    [
        ("Some/Model", "*.nemo", ["model.nemo", "notes.txt"]),
        ("Some/Model", "*.nemo", ["weights/Other.NEMO"]),
        ("Some/Model", "*.nemo", ["MODEL.nemo", "older.nemo"]),
        ("Some/Model/a", "*.nemo", ["a/x.nemo", "ab/x.nemo", "Model.nemo"]),
        ("Some/Model/a/b", "model.bin", ["a/b/model.bin", "a/model.bin", "model.bin"]),
    ],
)
def test_a_hub_checkpoint_is_found_and_found_again(
    publish, monkeypatch, tmp_path, hub_id, pattern, files
):
    publish(*files)
    source, path = from_hub(hub_id, None, pattern)
    assert (path.read_text(), source.hub_id, source.revision) == (files[0], hub_id, COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another-machine"))
    assert from_hub(source.hub_id, source.revision, pattern)[0] == source
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert from_hub(source.hub_id, source.revision, pattern)[0] == source


@pytest.mark.parametrize(
    ("pattern", "files", "cause"),
    [
        ("*.nemo", ["model.safetensors"], "Some/Model holds no *.nemo"),
        ("*.nemo", ["a.nemo", "b.nemo"], "several checkpoints: a.nemo, b.nemo"),
        ("m.bin", ["a/m.bin", "b/m.bin"], "Pass Some/Model/a or Some/Model/b as `checkpoint`"),
    ],
)
def test_a_missing_file_is_not_blamed_on_the_token(publish, pattern, files, cause):
    publish(*files)
    with pytest.raises(InputError) as caught:
        from_hub("Some/Model", None, pattern)
    assert cause in str(caught.value)
    assert "HF_TOKEN" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(404, "RevisionNotFound", "has no revision v9"), (401, "RepoNotFound", "needs HF_TOKEN")],
)
def test_a_missing_revision_or_repository_is_named(publish, server, status, code, cause):
    server.files["/Some/Model/resolve/v9/m.bin"] = status, {"X-Error-Code": code}, b""
    with pytest.raises(InputError, match=cause):
        from_hub("Some/Model", "v9", "m.bin")


def test_a_folder_gives_its_only_nemo_file(tmp_path):
    (archive := tmp_path / "Tuned.NEMO").touch()
    assert RECIPES["titanet"].checkpoint_files(tmp_path) == [archive]
