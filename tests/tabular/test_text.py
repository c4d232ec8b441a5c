"""Learning from free text: the hash, the out-of-fold scores, and each interface."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from model_files import edit_model_file, reload_model
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score

import glassnet
from glassnet import TableClassifier, TableRegressor
from glassnet.errors import InputError
from glassnet.lab.datasets import create_table_dataset
from glassnet.lab.settings import Settings
from glassnet.lab.uploads import UploadedFile
from glassnet.preprocessing import sparse_ridge, text
from glassnet.preprocessing.ngrams import hash_ngrams
from glassnet.tabular import source

pytestmark = pytest.mark.usefixtures("short_ensemble_training")

LATIN = "abcdefghijklmnopqrstuvwxyz"
CHINESE = "".join(map(chr, range(0x4E00, 0x4E80)))
THAI = "กขคงจฉชซญดตถทนบปาิีุู"
TOPICS = np.array(["billing", "delivery", "quality", "returns"])


def make_reviews(row_count, seed=0, alphabet=LATIN, word_length=5, separator=" "):
    """Return reviews of filler words and one of the five keywords of their topic."""
    letters = np.random.default_rng(0).choice(list(alphabet), (200, word_length))
    words = np.array(["".join(word) for word in letters])
    rng = np.random.default_rng(seed)
    word_indices = rng.integers(20, len(words), (row_count, 8))
    word_indices[:, 0] = rng.integers(20, size=row_count)
    topics = word_indices[:, 0] // 5
    size = rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "review": list(map(separator.join, words[rng.permuted(word_indices, axis=1)])),
            "size": size,
            "topic": TOPICS[topics],
            "price": topics + size + rng.normal(0, 0.1, row_count),
        }
    )


FEATURES = ["review", "size"]
TRAIN = make_reviews(600)
TEST = make_reviews(300, seed=1)


@pytest.fixture(scope="module")
def classifier():
    reviews = TRAIN["review"].scatter(range(10), None)
    features = TRAIN[FEATURES].with_columns(reviews)
    return TableClassifier(hidden=(16,), epochs=20).fit(features, TRAIN["topic"])


def compute_splitmix64(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def compute_reference_buckets(words):
    """Follow docs/model-file.md with Python's integers."""
    characters = [ord(character) for character in f" {' '.join(words)} "]
    word_hashes = [
        sum(compute_splitmix64(index << 21 | ord(item)) for index, item in enumerate(word, 1))
        for word in words
    ]
    buckets = set()
    for tokens, max_length, first_bucket in ((characters, 4, 0), (word_hashes, 2, 2**19)):
        for start in range(len(tokens)):
            value = 0
            for token in tokens[start : start + max_length]:
                value = compute_splitmix64(value ^ token % 2**64)
                buckets.add(first_bucket + (value >> 45))
    return sorted(buckets)


def test_buckets_are_those_of_the_file_format():
    cases = {
        "Not  GOOD,\tnot ｇｏｏｄ!": ["not", "good", ",", "not", "good", "!"],
        "很好。": ["很好", "。"],
        "हिन्दी 👍": ["हिन्दी", "👍"],
        "a": ["a"],
    }
    ngrams = hash_ngrams(pl.Series([None, *cases, " "]))
    assert set(ngrams.text_indices) == {1, 2, 3, 4}
    for index, words in enumerate(cases.values(), start=1):
        actual = ngrams.buckets[ngrams.text_indices == index]
        assert actual.tolist() == compute_reference_buckets(words)


def test_scores_are_ridge_regressions_on_the_other_folds(monkeypatch):
    monkeypatch.setattr(sparse_ridge, "_PENALTIES", (3.0,))
    monkeypatch.setattr(sparse_ridge, "_STEPS_PER_PENALTY", 40)
    texts = TRAIN["review"]
    y = TRAIN["price"].to_numpy()
    fold_ids = np.arange(len(y)) % 3
    scorer, (scores,) = text.fit_text_scorer([0], texts, {"y": y}, fold_ids, None)

    rows = scorer.create_inputs(hash_ngrams(texts), len(y))
    x = csr_array((rows.values, rows.column_indices, rows.row_offsets), rows.shape).toarray()
    x = np.column_stack([np.ones(len(y)), x])
    predictions = []
    for fold_id in range(3):
        is_training = fold_ids != fold_id
        centered = (y[is_training] - y[is_training].mean()) / y.std()
        squared_norms = (x[is_training] ** 2).sum(axis=0) + 1e-30
        variances = 1 + (centered @ x[is_training]) ** 2 / squared_norms
        scaled = x * np.sqrt(variances / np.average(variances[1:], weights=squared_norms[1:]))
        ridge = Ridge(3, fit_intercept=False).fit(scaled[is_training], centered)
        predictions.append(ridge.predict(scaled))
    np.testing.assert_allclose(scores, np.choose(fold_ids, predictions), atol=1e-4)
    np.testing.assert_allclose(scorer.score_texts(texts)[0][0], np.mean(predictions, 0), atol=1e-4)


@pytest.mark.parametrize("has_groups", [False, True])
def test_text_reveals_the_target_of_its_group_only_without_groups(has_groups):
    groups = np.arange(600) // 10
    texts = TRAIN["review"].gather(groups) + " " + TRAIN["review"].str.head(5)
    y = np.random.default_rng(0).normal(size=60)[groups]
    model = TableRegressor(hidden=(8,), epochs=10)
    model.fit(texts.to_frame(), y, groups=groups if has_groups else None)
    training_loss = model.model_.ensembles[0].curves.loss[-1]  # 0.5 for the mean
    assert training_loss > 0.4 if has_groups else training_loss < 0.1


@pytest.mark.parametrize(
    "script", [(LATIN, 5, " "), (CHINESE, 2, ""), (THAI, 4, "")], ids=["Latin", "Chinese", "Thai"]
)
def test_classifier_learns_text_in_any_script(script):
    train = make_reviews(600, 0, *script)
    test = make_reviews(300, 1, *script)
    model = TableClassifier().fit(train[FEATURES], train["topic"] < "e")
    assert model.columns_ == {"review": "text", "size": "number"}
    assert roc_auc_score(test["topic"] < "e", model.predict_proba(test[FEATURES])[:, 1]) > 0.97


@pytest.mark.parametrize("distill", [False, True])
def test_regressor_combines_text_and_numbers(distill):
    model = TableRegressor(distill=distill).fit(TRAIN[FEATURES], TRAIN["price"])
    assert r2_score(TEST["price"], model.predict(TEST[FEATURES])) > 0.8  # size alone gives 0.44
    lower, upper = model.predict_interval(TEST[FEATURES], 0.9).T
    assert 0.85 < TEST["price"].is_between(pl.Series(lower), pl.Series(upper)).mean() < 0.98


def test_weights_decide_between_conflicting_rows():
    texts = pl.concat([TRAIN["review"]] * 2).to_frame()
    signal = (TRAIN["topic"] < "e").to_numpy() - 0.5
    weights = np.repeat([9.0, 1.0], len(signal))
    model = TableRegressor(hidden=(8,), epochs=10, columns={"review": "text"})
    model.fit(texts, np.concatenate([signal, -signal]), weights, np.tile(range(len(signal)), 2))
    assert roc_auc_score(TEST["topic"] < "e", model.predict(TEST[["review"]])) > 0.97


def test_each_of_several_targets_gets_a_score():
    def get_targets(table):
        return table.select(early=pl.col("topic") < "e", odd=pl.col("topic").rank("dense") % 2)

    model = TableRegressor(hidden=(16,), epochs=20)
    model.fit(TRAIN[FEATURES], get_targets(TRAIN).cast(pl.Float64))
    predictions = model.predict(TEST[FEATURES])
    assert min(r2_score(get_targets(TEST), predictions, multioutput="raw_values")) > 0.8


def test_saved_model_predicts_alike_and_holds_no_word(classifier, tmp_path):
    model = reload_model(classifier, tmp_path)
    expected = classifier.predict_proba(TEST[FEATURES])
    assert (model.predict(TEST) == TEST["topic"].to_numpy()).mean() > 0.95
    np.testing.assert_array_equal(model.predict_proba(TEST.to_pandas()), expected)
    np.testing.assert_array_equal(model.predict_proba(TEST.row(7, named=True)), expected[[7]])
    assert model.predict_proba(TEST[:0]).shape == (0, 4)
    content = (tmp_path / "model.glassnet").read_bytes()
    assert not any(word.encode() in content for word in TEST["review"].str.split(" ").explode())

    edit_model_file(
        tmp_path / "model.glassnet", lambda f: f["encoder"]["texts"][0]["columns"].pop()
    )
    with pytest.raises(InputError, match="corrupt"):
        glassnet.load(tmp_path / "model.glassnet")


def test_rare_words_are_not_stored():
    texts = pl.Series(["a common remark"] * 5 + ["qzx"] * 4)
    scorer, _ = text.fit_text_scorer([0], texts, {"y": np.arange(9.0)}, np.arange(9) % 2, None)
    np.testing.assert_array_equal(scorer.buckets, hash_ngrams(texts[:1]).buckets)


def test_rows_without_weight_are_not_stored():
    texts = pl.Series(["a common remark"] * 5 + ["qzx"] * 5)
    fold_ids = np.arange(10) // 5
    scorer, _ = text.fit_text_scorer([0], texts, {"y": np.arange(10.0)}, fold_ids, 1.0 - fold_ids)
    np.testing.assert_array_equal(scorer.buckets, hash_ngrams(texts[:1]).buckets)


def test_unusual_cells_give_finite_predictions(classifier):
    cells = [None, "", "\0", "!", "x" * 100_000, "12"]
    with pytest.warns(UserWarning, match="review: 1 missing cell, counted as missing"):
        classifier.predict({"review": None, "size": 0.0})
    assert np.isfinite(classifier.predict_proba({"review": cells, "size": [0.0] * 6})).all()


def test_text_with_nothing_to_learn_trains():
    features = pl.DataFrame({"review": ["a", "b", None, None, None, None], "size": range(6)})
    model = TableRegressor(columns={"review": "text"}, hidden=(4,)).fit(features, np.arange(6.0))
    assert np.isfinite(model.predict(features)).all()


def test_only_another_vocabulary_is_reported_as_a_shift(classifier):
    with warnings.catch_warnings(action="error"):
        classifier.predict(TRAIN[FEATURES])
        classifier.predict(TEST[FEATURES])
    with pytest.warns(UserWarning, match="review: 300 texts with far more new words"):
        classifier.predict(TEST[FEATURES].with_columns(pl.col("review").str.reverse()))


def test_onnx_export_names_the_text_column(classifier, tmp_path):
    with pytest.raises(InputError, match=r"n-grams of the text in review; .*--ignore"):
        classifier.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_importance_permutes_all_scores_of_a_text_together(classifier):
    inspection = glassnet.inspect(classifier, TEST[FEATURES], TEST["topic"])
    importance = inspection.importance().numbers
    shuffled = TEST[FEATURES].with_columns(pl.col("review").shuffle(0))
    probabilities = classifier.predict_proba(shuffled)
    expected = -np.log(probabilities[TEST["topic"].to_numpy()[:, None] == TOPICS]).mean()
    assert importance.names == FEATURES
    assert importance.increases[0] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(
    "command", ["train", "train --stream --no-report", "tune --time 1 --no-report"]
)
def test_commands_learn_a_named_text_column(command, run_cli, monkeypatch):
    monkeypatch.setattr(source, "_SAMPLE_ROW_RANGE", (500, 500))
    # In title case and without spaces, the reviews would be identifiers.
    review = pl.col("review").str.to_titlecase().str.replace_all(" ", "")
    make_reviews(1000).with_columns(review).drop("price").write_csv("reviews.csv")
    TEST.with_columns(review).write_csv("test.csv")
    result = run_cli(f"{command} reviews.csv --target topic --text review")
    assert not result.error
    assert "40 characters on average" in result.stdout
    predictions = run_cli("predict reviews.glassnet test.csv").table["prediction"]
    assert (predictions == TEST["topic"]).mean() > 0.9
    assert "the text in review" in run_cli("export reviews.glassnet --onnx x.onnx").error
    if command == "train":
        page = Path("reviews.html").read_text("utf-8")
        assert "from 2 columns" in page
        assert not any(text in page for text in pl.read_csv("reviews.csv")["review"][:50])


def test_lab_excludes_free_text():
    table = UploadedFile("reviews.csv", TRAIN.write_csv().encode())
    dataset = create_table_dataset(table, Settings(target="topic"))
    assert dataset.model.columns_ == {"size": "number", "price": "number"}
    assert "Excluded: review (free text)." in dataset.notes


def create_phrases(vocabulary_sizes, separator):
    rng = np.random.default_rng(0)
    words = (
        rng.choice(["".join(rng.choice(list("abcdefgh"), 6)).title() for _ in range(size)], 800)
        for size in vocabulary_sizes
    )
    return [separator.join(parts) for parts in zip(*words, strict=True)]


def create_code_lists():
    is_listed = np.random.default_rng(0).random((800, 12)) < 0.4
    return [",".join(map(str, 101 + np.flatnonzero(row))) for row in is_listed]


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (create_phrases([5, 15, 12], " "), True),  # job titles
        (create_phrases([8, 8, 8, 8], ";"), True),  # tags
        (create_code_lists(), True),  # as if with thousands separators
        ([f"06 {index % 29} {index % 31} 7" for index in range(800)], False),  # telephone numbers
        (create_phrases([5, 5], " "), False),  # few enough to be categories
        (create_phrases([100, 1000], " "), False),  # names
        ([f"Store North {index}" for index in range(800)], False),
    ],
)
def test_short_phrases_are_text_if_they_share_their_words(cells, is_text):
    frame = pl.DataFrame({"phrase": cells, "x": np.arange(800) % 7})
    model = glassnet.TableRegressor(hidden=(4,), epochs=1).fit(frame, np.sin(np.arange(800)))
    assert (model.columns_.get("phrase") == "text") == is_text
