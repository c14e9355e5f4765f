"""The four top-level source folders install inside the package. The links in voxport/ serve only
the type checker: Git for Windows checks them out as text files."""

from setuptools import find_packages, setup

FOLDERS = ("converters", "exporters", "metadata", "verify")
inside = find_packages(include=["voxport*"], exclude=[f"voxport.{name}*" for name in FOLDERS])
outside = find_packages(include=[f"{name}*" for name in FOLDERS])

setup(
    packages=inside + [f"voxport.{name}" for name in outside],
    package_dir={"voxport": "voxport"} | {f"voxport.{name}": name for name in FOLDERS},
)
