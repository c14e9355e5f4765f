import hashlib

import pytest

from voxport import VoxportError
from voxport.package_index import IndexFile

NAME, CONTENT = "some_package-1.0.tar.gz", b"archive" * 100
FILE = IndexFile("some-package==1.0", NAME, hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture(params=["variable", "file"])
def index(server, monkeypatch, tmp_path, request):
    """The user's own index, named in either of pip's ways."""
    url = server.url.replace("//", "//me:secret@") + "/simple"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url * (request.param == 'file')}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_INDEX_URL", url * (request.param == "variable"))
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    monkeypatch.setenv("VOXPORT_CACHE", str(tmp_path / "cache"))
    page = f'<a href="/files/{NAME}">{NAME}</a>'.encode()
    server.files["/simple/some-package/"] = 200, {"Content-Type": "text/html"}, page
    return server


def test_a_file_comes_from_the_users_index_once(index):
    index.files[f"/files/{NAME}"] = 200, {}, CONTENT
    assert FILE.locate("m").read_bytes() == FILE.locate("m").read_bytes() == CONTENT
    assert [request.path for request in index.requests].count(f"/files/{NAME}") == 1


def test_another_file_is_refused_and_the_password_is_not_shown(index, tmp_path):
    index.files[f"/files/{NAME}"] = 200, {}, b"other"
    with pytest.raises(VoxportError, match=f"cannot download {NAME}") as error:
        FILE.locate("m")
    assert "secret" not in str(error.value)
    assert not list(tmp_path.rglob(NAME))
