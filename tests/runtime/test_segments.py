from itertools import chain, groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.metadata.contract import Model
from voxport.pipelines.segments import Segmenter, VadOptions
from voxport.runtime.buffers import Framer
from voxport.runtime.runner import FunctionRunner


def segments(scores, cuts=(), **rules):
    """At one frame a second."""
    segmenter, found, frames = (
        Segmenter(VadOptions(**rules).thresholds(0.5), VadOptions(**rules), 1, 1),
        [],
        0,
    )
    for chunk in np.split(np.array(scores, float), sorted(cuts)):
        frames, earliest = frames + len(chunk), segmenter.undecided_from
        closed = segmenter.push(chunk, frames)
        assert all(start >= earliest for start, _ in closed)
        found += closed
    return found + segmenter.finish(frames)


@given(
    st.lists(st.sampled_from([0.1, 0.4, 0.6, 0.8, 0.9]), max_size=80),
    st.lists(st.integers(0, 80), max_size=30),
    st.fixed_dictionaries(
        {
            "end_threshold": st.sampled_from([None, 0.3]),
            **dict.fromkeys(["min_speech", "min_silence", "pad"], st.integers(0, 4)),
        }
    ),
    st.integers(4, 12),
)
def test_chunks_do_not_matter_and_cuts_lose_nothing(scores, cuts, rules, longest):
    def covered(spans):
        return [i for start, end in spans for i in range(int(start), int(end))]

    whole, cut = segments(scores, **rules), segments(scores, **rules, max_length=longest)
    assert segments(scores, cuts, **rules) == whole
    assert segments(scores, cuts, **rules, max_length=longest) == cut
    assert covered(cut) == covered(whole)
    assert all(0 <= start < end <= min(len(scores), start + longest) for start, end in cut)
    assert all(one[1] <= other[0] for one, other in pairwise(cut))


def test_the_two_thresholds_the_padding_and_the_cut():
    assert segments([0.4, 0.6, 0.4, 0.2, 0.4], end_threshold=0.3) == [(1, 3)]
    assert segments([0, 1, 0, 0, 0, 0, 0, 1], pad=2) == [(0, 4), (5, 8)]
    assert segments([1, 0.6, 1, 1, 1, 0.7, 1, 1, 1, 1, 1], max_length=8) == [(0, 5), (5, 11)]


@given(st.lists(st.booleans(), max_size=60), st.integers(0, 5), st.integers(0, 5))
def test_short_speech_is_dropped_and_then_short_silence_is_bridged(active, min_speech, min_silence):
    groups = [(value, len(list(run))) for value, run in groupby(active)]
    kept = "".join("#" * n if value and n >= min_speech else "." * n for value, n in groups)
    for gap in range(1, min_silence):
        while (short := f"#{'.' * gap}#") in kept:
            kept = kept.replace(short, "#" * len(short))
    spans = segments(active, min_speech=min_speech, min_silence=min_silence)
    assert (
        "".join("#" if any(a <= i < b for a, b in spans) else "." for i in range(len(active)))
        == kept
    )
    assert len(spans) == len(kept.replace(".", " ").split())


@given(
    st.lists(st.integers(0, 30), max_size=6),
    st.integers(1, 6),
    st.integers(0, 9),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
)
def test_windows_do_not_depend_on_the_blocks(lengths, hop, overlap, count, with_lead_in, eager):
    size, lead_in = hop + overlap, overlap * with_lead_in
    samples = np.arange(1, sum(lengths) + 1, dtype=np.float32)
    padded = np.pad(samples, (lead_in, size))
    expected = []
    while len(samples) and not (expected and expected[-1][-1] in (0, samples[-1])):
        expected.append(padded[len(expected) * hop :][:size].tolist())
    framer = Framer(size, hop, count, lead_in=lead_in, eager=eager)
    blocks = np.split(samples, np.cumsum(lengths, dtype=int))
    found = [
        chunk[start : start + size].tolist()
        for chunk in [*chain(*map(framer.push, blocks), framer.finish())]
        for start in range(0, len(chunk) - size + 1, hop)
    ]
    assert found == expected


def test_a_boundary_late_in_an_hour_has_not_drifted():
    contract = PyanNetContract()

    def hears_any_sound(inputs):
        centres = inputs[0][0, 0, 270 * np.arange(589) + 495]
        return [np.where(np.eye(7)[centres.astype(int)], 0, -20)[None]]

    model = Model(FunctionRunner(contract.signature("single"), hears_any_sound), contract)
    seconds = (np.full(16_000, 3570 <= second < 3580, np.float32) for second in range(3600))
    finder = model.vad_pipeline()
    [segment] = [*chain(*map(finder.push, seconds)), *finder.finish()]
    assert segment == pytest.approx((3570, 3580), abs=270 / 16_000)
