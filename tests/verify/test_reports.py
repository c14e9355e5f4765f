import shutil
from html.parser import HTMLParser

import pytest

from tests.support import PYANNOTE, V4, with_metadata

HOSTILE = "<img src=x onerror=alert(1)>|`b`"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def count(self, tag, kind):
        return sum(found == tag and values.get("class") == kind for found, values in self.tags)


def test_the_page_starts_with_the_verdict_and_marks_the_disagreements(
    cli, built, inexact_silero, tmp_path
):
    cli("verify", inexact_silero, "--html", tmp_path / "bad.html", code=1)
    cli("verify", built(V4) / "model.onnx", "--html", tmp_path / "good.html")
    bad, good = Page(tmp_path / "bad.html"), Page(tmp_path / "good.html")
    assert (bad.count("h1", "fail"), good.count("h1", "pass")) == (1, 1)
    assert bad.count("rect", "flip") > 100
    assert good.count("rect", "flip") == 0
    assert good.count("polyline", "original") == good.count("polyline", "export") > 0
    size = f"{(built(V4) / 'model.onnx').stat().st_size / 1000:.0f} KB"
    assert {"Error by signal level", "Sizes and speeds", size} <= set(good.text)


def test_names_and_metadata_stay_text(cli, built, recording, tmp_path):
    file = with_metadata(built(PYANNOTE) / "model.onnx", tmp_path / f"{HOSTILE}.onnx", note=HOSTILE)
    audio = shutil.copy(recording, tmp_path / f"{HOSTILE}.wav")
    reports = ["--html", tmp_path / "a.html", "--markdown", tmp_path / "summary"]
    cli("verify", file, "--audio", audio, *reports)
    page = Page(tmp_path / "a.html")
    assert HOSTILE in page.text
    assert not {"img", "script", "link", "a"} & {tag for tag, _ in page.tags}
    summary = (tmp_path / "summary").read_text()
    assert summary.startswith(r"## Pass: \<img src=x onerror=alert(1)\>\|\`b\`.onnx")
    rows = [line.replace(r"\|", "") for line in summary.splitlines() if line.startswith("|")]
    assert {row.count("|") for row in rows} == {12}


@pytest.mark.parametrize("option", ["--html", "--markdown"])
def test_a_report_never_replaces_a_model(refusal, copy_of, option):
    assert "must be a file that ends in" in refusal("verify", option, copy_of(V4) / "model.onnx")
