import io
import tarfile

import yaml


def edited(source, target, change):
    """A copy of a .nemo archive, after `change` has edited its configuration."""
    with tarfile.open(source) as old, tarfile.open(target, "w") as new:
        for member in (member for member in old if member.isfile()):
            content = old.extractfile(member).read()
            if member.name.endswith("model_config.yaml"):
                change(config := yaml.safe_load(content))
                member.size = len(content := yaml.safe_dump(config).encode())
            new.addfile(member, io.BytesIO(content))
    return target
