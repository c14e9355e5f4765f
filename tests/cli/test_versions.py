"""The versions that the project declares, and the errors for a library at another version."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT, V6, in_new_process, small_network
from voxport.version_conflicts import describe_version_conflict, read_tested_versions


def install_fake_package(directory, name, version, source):
    (directory / f"{name}.py").write_text(source)
    (info := directory / f"{name}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "top_level.txt").write_text(name)


def test_constraints_pin_every_requirement_at_its_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [text for texts in project["optional-dependencies"].values() for text in texts]
    tested_versions = read_tested_versions()
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.name != "voxport":
            tested = tested_versions[canonicalize_name(requirement.name)]
            allowed = ("", f">={tested.major}.{tested.minor}", f"=={tested}")
            assert str(requirement.specifier) in allowed, requirement


@pytest.mark.parametrize(
    ("version", "source", "exit_code", "expected"),
    [
        ("2020.1", "", 2, "openvino 2020.1 is too old: voxport needs openvino>="),
        ("2099.1", "", 1, "has no attribute 'Core'"),
        ("2099.1", "from os import removed_name", 1, "openvino 2099.1 is newer than the tested"),
    ],
)
def test_convert_names_an_incompatible_openvino(tmp_path, version, source, exit_code, expected):
    install_fake_package(tmp_path, "openvino", version, source)
    model = small_network(tmp_path / "net.onnx")
    result = in_new_process(
        "convert", "openvino", "--in-model", model, "--unchecked", PYTHONPATH=tmp_path
    )
    assert (result.returncode, "Traceback" in result.stderr) == (exit_code, False)
    [error] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert f"openvino {version} is " in error
    assert expected in error


def test_export_names_a_newer_torch_that_fails(tmp_path):
    install_fake_package(tmp_path, "torch", "99.0", "")
    result = in_new_process("export", V6, "--out-dir", tmp_path / "build", PYTHONPATH=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert result.stderr.splitlines()[-1].startswith("error: torch 99.0 is newer than the tested")
    assert result.stderr.endswith(f'"torch=={read_tested_versions()["torch"]}"\n')


@pytest.mark.parametrize(("version", "is_blamed"), [("99.0", True), (None, False)])
def test_describe_version_conflict_blames_a_removed_parameter_only_on_an_untested_version(
    tmp_path, monkeypatch, version, is_blamed
):
    version = version or read_tested_versions()["jamo"]
    install_fake_package(tmp_path, "jamo", version, "")
    monkeypatch.syspath_prepend(tmp_path)
    library = {"__name__": "jamo"}
    exec("def convert(): pass", library)
    with pytest.raises(TypeError) as raised:
        exec("convert(removed=1)", {"convert": library["convert"]})
    message = describe_version_conflict(raised.value)
    assert message.startswith("jamo 99.0 is newer") if is_blamed else message is None
