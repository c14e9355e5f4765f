"""Toolchains that cannot share voxport's environment, such as those that need an older Python."""
