"""The outputs that stand for FunASR's CAM++ on the base install."""

import numpy as np

from voxport.build.reference import from_checkpoint
from voxport.exporters.campplus import CAMPPLUS
from voxport.exporters.campplus.stock import OUTPUTS
from voxport.verify import corpus


def test_they_are_what_funasr_gives(campplus_checkpoint, tmp_path):
    reference = from_checkpoint(CAMPPLUS, campplus_checkpoint)
    clips = [clip for part in corpus.brief(reference.contract) for clip in part.clips]
    fresh = {clip.name: reference.expected(clip).astype(np.float16) for clip in clips}
    np.savez_compressed(made := tmp_path / OUTPUTS.name, **fresh)
    advice = f"If the corpus has changed, copy {made} to {OUTPUTS}."
    stored = dict(np.load(OUTPUTS))
    assert len(fresh) == len(clips)
    assert stored.keys() == fresh.keys(), advice
    for name, outputs in fresh.items():
        np.testing.assert_allclose(stored[name], outputs, atol=4e-3, err_msg=advice)
