"""onnxruntime's own reader of the format."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from voxport.extras import replace_module


@cache
def format_tools() -> Any:
    """Its import sets up logging for the whole process, which is undone here."""
    handlers = [*logging.root.handlers]
    # Its parent package imports torch if it finds it, for a helper that we do not use.
    with replace_module("torch"):
        tools = import_module("onnxruntime.tools.ort_format_model")
    logging.root.handlers[:] = handlers
    tools.utils.log.setLevel(logging.WARNING)
    return tools
