import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxport.pipelines.diarization.agglomeration import Groups, unit_length
from voxport.pipelines.diarization.clustering import ClusteringOptions, cluster, similarities
from voxport.pipelines.diarization.naming import known_names
from voxport.pipelines.diarization.tracks import Tracks
from voxport.spans import numbered_turns
from voxport.threads import OrderedPool

FRAME_SECONDS, FRAMES = 0.25, 5


def meeting(truth, seed=0, similarity=0.0, heard=None):
    """Subsegments whose voices have this cosine with one another, eight to a window. `heard` is
    whom the segmentation takes each for."""
    random, truth = np.random.default_rng(seed), np.asarray(truth)
    heard = truth if heard is None else np.asarray(heard)
    voices = np.sqrt(1 - similarity) * np.eye(192)[truth] + np.sqrt(similarity) * np.eye(192)[-1]
    seconds = np.full(len(truth), FRAMES * FRAME_SECONDS, np.float32)
    noisy = unit_length(voices + random.normal(size=voices.shape) * np.sqrt(1.2 / 192))
    owners = [np.arange(len(truth))[at : at + 8].repeat(FRAMES) for at in range(0, len(truth), 4)]
    windows = [np.eye(heard.max() + 1, dtype=bool)[heard[here]] for here in owners]
    speech = Groups((noisy * seconds[:, None]).astype(np.float32), seconds)
    return speech, Tracks(windows, owners, FRAME_SECONDS)


def same_groups(labels, truth):
    return len({*zip(labels, truth, strict=True)}) == len({*labels}) == len({*truth})


@settings(max_examples=30)
@given(st.lists(st.integers(3, 400), min_size=1, max_size=8), st.integers(0, 99))
def test_each_speaker_keeps_one_label_however_much_they_say(counts, seed):
    truth = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    assert same_groups(cluster(*meeting(truth, seed), ClusteringOptions()), truth)


def test_voices_that_are_alike_are_parted_only_if_the_segmentation_hears_two():
    truth = [0, 0, 0, 1, 1] * 60
    assert same_groups(cluster(*meeting(truth, similarity=0.8), ClusteringOptions()), truth)
    as_one = meeting(truth, similarity=0.8, heard=[0] * len(truth))
    assert not cluster(*as_one, ClusteringOptions()).any()


def test_a_count_finds_two_voices_on_less_evidence():
    truth = [0] * 12 + [1] * 12
    alike = meeting(truth := truth * 10, similarity=0.72, heard=[0] * len(truth))
    assert not cluster(*alike, ClusteringOptions()).any()
    assert same_groups(cluster(*alike, ClusteringOptions(fewest=2)), truth)


def test_a_count_does_not_split_one_voice():
    assert not cluster(*meeting([0] * 100), ClusteringOptions(fewest=3)).any()


def test_odd_sounds_inside_a_speakers_tracks_are_no_speaker():
    sounds = [0, 0, 0, 0, 0, 0, 1] * 20
    assert not cluster(*meeting(sounds, heard=[0] * len(sounds)), ClusteringOptions()).any()
    assert same_groups(cluster(*meeting(sounds), ClusteringOptions()), sounds)


def test_a_limit_gives_up_the_smallest_speaker_first():
    truth = [0, 1] * 50 + [2] * 3
    labels = cluster(*meeting(truth, similarity=0.3), ClusteringOptions(most=2))
    assert labels.max() == 1
    assert same_groups(labels[:100], truth[:100])


@pytest.mark.parametrize("distance", [0, 2])
def test_the_ends_of_the_threshold(distance):
    speech, tracks = meeting([0] * 8 + [1] * 8, heard=[0] * 16)
    labels = cluster(speech, tracks, ClusteringOptions(distance=distance))
    assert similarities(speech, labels).shape == (16, labels.max() + 1)
    assert labels.any() == (distance == 0)


def test_a_name_goes_to_the_closest_speaker_alone_and_never_to_a_stranger():
    speakers = Groups(np.array([[0.8, 0.6, 0], [1, 0, 0], [0, 0, 1]]), np.full(3, 60.0))
    assert known_names(speakers, {"ann": [5, 0, 0], "absent": [0, -1, 0]}) == {1: "ann"}


def test_a_number_is_never_a_profiles_name():
    spans = {0: [(2.0, 3.0)], 1: [(0.0, 1.0)], 2: [(4.0, 5.0)]}
    turns = numbered_turns(spans, {0: "ann"}, reserved={"ann", "speaker_00"})
    assert [turn.speaker for turn in turns] == ["speaker_01", "ann", "speaker_02"]


@given(st.integers(1, 4), st.integers(0, 30))
def test_a_pool_keeps_the_order_and_holds_few_calls(threads, calls):
    pool, results = OrderedPool(threads), []
    for number in range(calls):
        results += pool.submit(lambda number=number: number)
        assert number + 1 - len(results) <= 2 * threads
    assert [*results, *pool.finish()] == [*range(calls)]
