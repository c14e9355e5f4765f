"""A .nemo archive, which is not trusted: it chooses no path to write to, and no code to run."""

import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from typing import Any, NamedTuple

import torch
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from voxport.errors import InputError, first_line
from voxport.exporters import torch_models
from voxport.io import configuration

_CONFIG, _WEIGHTS = "model_config.yaml", "model_weights.ckpt"
_MAX_BYTES = {_CONFIG: configuration.MAX_BYTES, _WEIGHTS: 2_000_000_000}
_MAX_MEMBERS = 1000
_TRAINING_ONLY = ("loss", "eval_loss")
_REFERENCE = re.compile(r"\$\{[\w.]+\}")


class Archive(NamedTuple):
    path: Path
    config: dict[str, Any]
    state: Mapping[str, torch.Tensor]

    def section(self, name: str, classes: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The one of `classes` that a section names, and its settings. The name only chooses."""
        settings = configuration.section(self.config, name, self.path)
        target = str(settings.pop("_target_", "nothing"))
        if not target.startswith("nemo.") or (kind := target.rpartition(".")[2]) not in classes:
            raise InputError(
                f"the {name} in {self.path} is {target}, and voxport takes {' or '.join(classes)}."
            )
        if any(key in ("_target_", "cls") for key, _ in _leaves(settings)):
            raise InputError(f"the {name} in {self.path} names more code to run, which is refused.")
        configuration.check_config_limits(settings, self.path)
        return classes[kind], settings

    def require_only(self, *sections: str) -> None:
        allowed = [f"{name}.*" for name in (*sections, *_TRAINING_ONLY)]
        torch_models.refuse_unexpected(self.state, self.path, "model of that name", allowed)

    def module(self, name: str, *classes: Any, **fixed: Any) -> Any:
        """A section's module, with its weights."""
        kind, settings = self.section(name, {each.__name__: each for each in classes})
        module = torch_models.build(kind, settings | fixed, self.path).eval()
        state = {
            key.removeprefix(f"{name}."): value
            for key, value in self.state.items()
            if key.startswith(f"{name}.")
        }
        torch_models.load_state(module, state, self.path, kind.__name__)
        return module


def read(path: Path) -> Archive:
    found: dict[str, Any] = {}
    try:
        with tarfile.open(path) as archive, tempfile.TemporaryDirectory() as folder:
            for member, _ in zip(archive, range(_MAX_MEMBERS), strict=False):
                if member.size > _MAX_BYTES.get(
                    name := PurePosixPath(member.name).name, _MAX_BYTES[_WEIGHTS]
                ):
                    raise InputError(f"{name!r} in {path} is too large: {member.size:,} bytes.")
                if (
                    name in _MAX_BYTES
                    and member.isfile()
                    and (content := archive.extractfile(member))
                ):
                    if name == _CONFIG:
                        found[name] = configuration.parse_yaml(
                            content.read().decode("utf-8-sig"), path
                        )
                    else:
                        with Path(folder, name).open("wb") as copy:
                            copyfileobj(content, copy)
                        found[name] = torch_models.read_state(Path(folder, name), shown=path)
    except (tarfile.TarError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a whole .nemo archive: {first_line(error)}.") from error
    if missing := _MAX_BYTES.keys() - found.keys():
        raise InputError(f"{path} is not a .nemo archive: it has no {min(missing)}.")
    config = {key: _modern(value) for key, value in _resolved(found[_CONFIG], path).items()}
    return Archive(path, config, found[_WEIGHTS])


def _modern(section: Any) -> Any:
    """Before NeMo 1.0, a section named its class as `cls` and kept its settings under `params`."""
    if not isinstance(section, dict):
        return section
    section = dict(section)
    if "cls" in section and "_target_" not in section:
        section["_target_"] = section.pop("cls")
    if isinstance(section.get("params"), dict):
        section |= section.pop("params")
    return section


def _leaves(value: Any, key: object = None) -> Iterator[tuple[object, Any]]:
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else ((key, v) for v in value):
            yield from _leaves(inner, name)
    else:
        yield key, value


def _resolved(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """A value may stand for another. OmegaConf would also call functions, which is refused."""
    config = {
        key: value for key, value in config.items() if not str(key).endswith(("_ds", "optim"))
    }
    for key, value in _leaves(config):
        if isinstance(value, str) and "${" in value and not _REFERENCE.fullmatch(value):
            raise InputError(f"{key} in {path} is computed ({value[:60]!r}), which is refused.")
    try:
        both = OmegaConf.create({**config, "model": config})
        return {str(k): v for k, v in OmegaConf.to_container(both.model, resolve=True).items()}
    except (OmegaConfBaseException, RecursionError) as error:
        raise InputError(
            f"the configuration in {path} is not valid: {first_line(error)}."
        ) from error
