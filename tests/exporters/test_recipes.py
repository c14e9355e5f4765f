"""The example in docs/recipes.md, as it stands there."""

import re
import runpy
import shlex
import shutil

import numpy as np
import onnx
import pytest
import torch

from tests.support import ROOT, V6, manifest_of
from voxport.io.labels import read_rttm

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, recording, speech):
    folder = tmp_path_factory.mktemp("recipe")
    (folder / "my_vad.py").write_text(BLOCKS["python"])
    torch.manual_seed(0)
    model = runpy.run_path(str(folder / "my_vad.py"))["MyVad"]()
    frames, labels = (
        torch.tensor(speech[: 936 * 512]).reshape(-1, 4, 512),
        np.zeros(936, np.float32),
    )
    for turn in read_rttm(recording.with_suffix(".rttm"))["sample"]:
        labels[int(turn.start / 0.032) : int(turn.end / 0.032)] = 1
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(300):
        h, loss = torch.zeros(len(frames), 32), 0
        for step in range(4):
            probability, h = model(frames[:, step], h)
            loss += torch.nn.functional.binary_cross_entropy(
                probability[:, 0], torch.tensor(labels[step::4])
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "my_vad.pt")
    shutil.copy(recording, folder / "call.wav")
    return folder


@pytest.fixture
def home(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_documented_commands(cli, home):
    assert len(BLOCKS["python"].splitlines()) < 40
    for command in BLOCKS["sh"].splitlines():
        printed = cli(*shlex.split(command)[1:]).out
    assert float(printed.split()[0]) == pytest.approx(6.7, abs=0.3)
    files = manifest_of(home / "build/my-vad")["files"]
    assert set(files) == {"model.onnx", "model.int8.onnx", "model.rk3588.rknn"}


def test_vad_recipe_is_a_case_of_the_general_form(cli, home):
    short = BLOCKS["python"].replace("Frames, model_recipe", "model_recipe")
    short = short.replace("model_recipe", "vad_recipe").replace('task="voice activity",', "")
    short = re.sub(r"feed=Frames\(512, (.*)\),", r"frame_size=512, \1,", short)
    (home / "short.py").write_text(short)
    cli("export", "--recipe", "my_vad.py")
    cli(
        "export",
        "--recipe",
        "short.py",
        "--out-dir",
        "other",
        "--author",
        "A <b>",
        "--licence",
        "MIT",
    )
    assert "pass" in cli("verify", "other/my-vad/model.onnx", "--recipe", "my_vad.py").out
    assert "A \\<b\\>" in (home / "other/my-vad/README.md").read_text()
    assert manifest_of(home / "other/my-vad")["source"]["credit"]["licence"] == "MIT"
    # The current exporter notes the source line and the path of every operator.
    assert b"my_vad.py" not in (home / "build/my-vad/model.onnx").read_bytes()


def test_a_file_with_the_metadata_of_release_0_2_0_still_runs(cli, home):
    cli("export", "--recipe", "my_vad.py")
    model = onnx.load("build/my-vad/model.onnx")
    old = {"model_type": "custom-vad", "sample_rate": "16000", "frame_samples": "512"}
    onnx.helper.set_model_props(model, old | {"context_samples": "0", "states": "h:1x32"})
    onnx.save(model, "old.onnx")
    found = [cli("vad", "call.wav", "--model", model).out for model in ("old.onnx", "my-vad")]
    assert found[0] == found[1] != ""


def test_missing_weights_are_named_only_when_they_are_needed(cli, refusal, home):
    (home / "my_vad.pt").rename("other.pt")
    assert "my_vad.pt" in refusal("export", "--recipe", "my_vad.py")
    cli("export", "--recipe", "my_vad.py", "--checkpoint", "other.pt")
    assert "pass" in cli("verify", "--recipe", "my_vad.py").out


def test_a_recipe_runs_only_when_it_is_named(cli, refusal, home, copy_of):
    cli("export", "--recipe", "my_vad.py")
    assert "Pass its file as --recipe" in refusal("verify")
    copy_of(V6)
    assert "Leaving out build/my-vad" in cli("verify").err
    assert "not a file of the recipe" in refusal(
        "verify", f"build/{V6}/model.onnx", "--recipe", "my_vad.py"
    )


def test_a_changed_model_no_longer_matches_its_file(cli, refusal, home):
    cli("export", "--recipe", "my_vad.py")
    (home / "my_vad.py").write_text(BLOCKS["python"].replace("+ 0.01", "+ 0.02"))
    assert "is off by" in refusal("verify", "--recipe", "my_vad.py", code=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(1, 32)}", "(1, 33)}", "line 18: RuntimeError"),
        ("self.head(h)), h", "self.head(h))", "must return prob"),
        ('"my-vad"', f'"{V6}"', "a name of its own"),
        (
            "self.head(h)), h",
            "self.head(h)), h[:, :8]",
            "h must be [1,32], like the old one, and the model gives [1,8]",
        ),
        (
            "torch.sigmoid(self.head(h))",
            "h.reshape(1, 4, 8)",
            "for voice activity, and the model gives [1,4,8]",
        ),
        ("torch.sigmoid(self.head(h))", "self.head(h) - 9", "which are not probabilities"),
        ("(1, 32)}", "(1, 31)}", "was given x [1,512], h [1,31]"),
        ("voice activity", "vad", "one of voice activity, segmentation"),
        ("voice activity", "embedding", "takes Windows or Whole"),
        ("return model", "return None", "must return a torch.nn.Module"),
        ("RECIPE", "MINE", "must set RECIPE"),
    ],
)
def test_a_mistake_is_named(refusal, home, old, new, cause):
    (home / "my_vad.py").write_text(BLOCKS["python"].replace(old, new))
    assert cause in refusal("export", "--recipe", "my_vad.py")
    assert not (home / "build").exists()
