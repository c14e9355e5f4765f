"""Where models, targets and the gate meet: references, cache keys and the output folder."""
