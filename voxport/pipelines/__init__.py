"""From a model's outputs to segments and turns. Nothing here knows a model by name."""
