"""Recognition of training rows, on tables whose overlap is known by construction."""

import itertools
import json

import numpy as np
import pytest

from glassnet.tabular.recognition import RowRecognizer, summarize_rows


def create_rows(row_count, seed):
    rows = np.random.default_rng(seed).normal(size=(row_count, 4)).round(3)
    rows[::7, 1] = np.nan
    return rows


def recognize_rows(summary, rows):
    """Return the verdict on `rows`, given in several batches, and the mask of the new ones."""
    recognizer = RowRecognizer(json.loads(json.dumps(summary)))
    masks = [recognizer.add_batch(batch.T) for batch in np.array_split(rows, 3)]
    return recognizer.get_recognition(), np.concatenate(masks)


@pytest.mark.parametrize(
    ("training_count", "sample_size", "unit"),
    [(1000, 1000, 100), (1_000_000, 1_000_000, 20_000), (300_000, 60_000, 30_000)],
    ids=["small", "large", "streamed"],
)
def test_shuffled_partial_grown_and_new_tables_are_told_apart(training_count, sample_size, unit):
    training = create_rows(training_count, seed=0)
    summary = summarize_rows(training[:sample_size].T, training_count)
    assert len(json.dumps(summary)) < 85_000
    shuffled = np.random.default_rng(0).permutation(training)
    new = create_rows(3 * unit, seed=1)

    assert recognize_rows(summary, shuffled[: 4 * unit])[0].seen == "all"
    assert recognize_rows(summary, new)[0].seen == "none"
    recognition, is_new = recognize_rows(summary, np.vstack([new, shuffled[:unit]]))
    assert recognition == ("some", pytest.approx(0.25, abs=0.03))
    assert not is_new[len(new) :].any()
    assert is_new.any() == (sample_size == training_count)


def test_rows_that_cannot_be_judged_are_unknown():
    training = create_rows(300_000, seed=0)
    streamed = summarize_rows(training[:3000].T, len(training))
    assert recognize_rows(streamed, training[-30:])[0].seen == "unknown"
    assert recognize_rows(streamed, create_rows(30, seed=1))[0].seen == "unknown"


def test_new_rows_with_the_values_of_training_rows_are_not_called_seen():
    training, new = np.random.default_rng(0).integers(4, size=(2, 2000, 3)).astype(float)
    summary = summarize_rows(training.T, len(training))
    assert recognize_rows(summary, new)[0].seen == "unknown"
    assert recognize_rows(summary, training[::-1])[0].seen == "all"
    for appended in (new, training):  # which the filter cannot tell apart
        assert recognize_rows(summary, np.vstack([training, appended]))[0] == ("some", None)


def test_appended_copies_of_training_rows_count_as_seen():
    training = create_rows(500, seed=0)
    summary = summarize_rows(training.T, len(training))
    rows = np.vstack([training, training[:400], create_rows(100, seed=1)])
    assert recognize_rows(summary, rows)[0] == ("some", pytest.approx(0.9, abs=0.02))


def test_rows_with_more_matches_than_chance_explains_are_not_called_new():
    training = create_rows(196, seed=0)
    summary = summarize_rows(training.T, len(training))
    rows = np.vstack([training[:15], create_rows(196, seed=1)])
    assert recognize_rows(summary, rows)[0].seen != "none"


def test_verdicts_are_rarely_wrong_on_small_tables():
    verdicts = []
    for seed, row_count in itertools.product(range(50), [3, 25, 200]):
        training = create_rows(300, seed)
        summary = summarize_rows(training.T, len(training))
        assert recognize_rows(summary, training[-row_count:])[0].seen == "all"
        verdicts.append(recognize_rows(summary, create_rows(row_count, seed + 100))[0].seen)
    assert set(verdicts) <= {"none", "unknown"}
    assert verdicts.count("none") > 0.95 * len(verdicts)


def test_summary_does_not_reveal_the_rows_of_a_table_with_few_possible_rows():
    days = np.arange(1000.0)
    flags = np.random.default_rng(0).integers(2, size=1000).astype(float)
    summary = summarize_rows(np.array([days, flags]), 1000)
    _, is_new = recognize_rows(summary, np.column_stack([days, 1 - flags]))
    assert not is_new.any()  # a wrong flag matches as well as the right one
    assert recognize_rows(summary, np.column_stack([days + 1000, flags]))[0].seen == "none"
