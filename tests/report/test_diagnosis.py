"""The diagnosis of training problems, and the views of a diverged network."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import ROOT
from report.models import NOISY_VALUES, VALUES, X, train_lecture_network, train_network
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from sklearn.utils import shuffle

from glassnet import SGD, Adam, DivergenceError, Network, TableClassifier, TableRegressor, inspect
from glassnet.analysis.arrays import create_array_context
from glassnet.analysis.diagnosis import diagnose_training, find_unchecked_problems, reference
from glassnet.analysis.diagnosis.evidence import Evidence
from glassnet.analysis.diagnosis.fit import detect_validation_rise
from glassnet.analysis.health import compute_health
from glassnet.analysis.provenance import Provenance
from glassnet.report.toy_datasets import LECTURE_DATA


def train_until_overflow(dtype="float32"):
    network = Network.of_sizes([4, 5, 1], "tanh", l2=10, seed=0, dtype=dtype)
    with pytest.raises(DivergenceError):
        network.train(X, VALUES, epochs=5000, batch_size=None, optimizer=SGD(0.3))
    return network, X, VALUES


def train_with_dead_units():
    network = Network.of_sizes([4, 20, 1], seed=0)
    network.layers[0].biases[:14] = -30
    network.train(X, VALUES, epochs=200, optimizer=Adam(0.01))
    return network, X, VALUES


def train_to_overfit(**options):
    return train_network([4, 64, 64, 1], NOISY_VALUES[:80], x=X[:80], epochs=300, **options)


def diagnose_problems(model, x, y):
    return [finding.trouble for finding in inspect(model, x, y).diagnosis()]


def create_context(network, x, y, **changes):
    curves = network.history.get_curves()
    return replace(
        create_array_context(network.objective, network.weights, curves, x, y), **changes
    )


@pytest.fixture(scope="module")
def penguins():
    """A classifier of the species, and rows that it was not trained on."""
    frame = pd.read_csv(ROOT / "examples/data/penguins.csv").dropna().sample(frac=1, random_state=0)
    species = frame.pop("species")
    model = TableClassifier(hidden=[16]).fit(frame[:180], species[:180])
    return model, frame[180:], species[180:]


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor(hidden=[16]).fit(
        pd.DataFrame(X[:200], columns=list("abcd")), VALUES[:200]
    )


# Each returns the arguments of `inspect`.
FACTORIES_BY_PROBLEM = {
    "divergence": train_until_overflow,
    "overfitting": lambda: train_to_overfit(validation=(X[80:], NOISY_VALUES[80:])),
    "underfitting": lambda: train_network([4, 1], X[:, 0] * X[:, 1]),
    "vanishing gradients": lambda: train_network(
        [4, *[4] * 8, 1], VALUES, "sigmoid", optimizer=SGD(0.01)
    ),
    "dead units": train_with_dead_units,
    "unscaled inputs": lambda: train_network([4, 16, 1], VALUES, x=X * [1, 1, 1, 5000]),
}


@pytest.mark.parametrize("problem", FACTORIES_BY_PROBLEM)
def test_problem_is_detected(problem):
    assert problem in diagnose_problems(*FACTORIES_BY_PROBLEM[problem]())


def test_overfitting_is_detected_on_unseen_rows_without_a_validation_curve():
    network, _, _ = train_to_overfit()
    assert diagnose_problems(network, X[80:], NOISY_VALUES[80:]) == ["overfitting"]


@pytest.mark.parametrize("activation", ["relu", "tanh", "silu"])
def test_healthy_network_has_no_findings(activation):
    validation = (X[250:], VALUES[250:])
    network, _, _ = train_network(
        [4, 32, 16, 1], VALUES[:250], activation, x=X[:250], epochs=100, validation=validation
    )
    assert diagnose_problems(network, *validation) == []


def test_lecture_network_has_no_findings():
    assert diagnose_problems(train_lecture_network(), *LECTURE_DATA) == []


def test_constant_target_is_not_reported_as_underfitting():
    network, x, y = train_network([4, 3, 1], np.ones(300), output="sigmoid")
    assert diagnose_problems(network, x, y) == ["nothing to learn"]


def test_few_training_rows_that_were_not_learned_are_underfitting():
    assert diagnose_problems(train_lecture_network(epochs=20), *LECTURE_DATA) == ["underfitting"]


@pytest.mark.parametrize(
    "options", [{"hidden": [1], "epochs": 30}, {"epochs": 8, "learning_rate": 2e-4}]
)
def test_underfitting_is_detected_well_above_chance_accuracy(options):
    x, y = load_digits(return_X_y=True)
    x, y = shuffle(x, y, random_state=0)
    model = TableClassifier(**options).fit(x[:1300], y[:1300])
    assert 0.15 < model.score(x[1300:], y[1300:]) < 0.7
    for rows in (slice(1300), slice(1300, None)):
        assert diagnose_problems(model, x[rows], y[rows]) == ["underfitting"]


def test_overfitted_model_without_a_training_loss_is_inconclusive():
    labels = NOISY_VALUES > 0
    model = MLPClassifier([32], solver="lbfgs", max_iter=2000, random_state=0)
    assert model.fit(X[:120], labels[:120]).score(X[:120], labels[:120]) == 1
    assert diagnose_problems(model, X[120:], labels[120:]) == ["inconclusive"]
    assert diagnose_problems(model, X[:120], labels[:120]) == ["inconclusive"]


def test_holdout_reveals_overfitting_on_the_training_rows():
    network, x, y = train_to_overfit()
    holdout = create_context(network, X[80:], NOISY_VALUES[80:])
    context = create_context(network, x, y, provenance=Provenance(seen="all"), holdout=holdout)
    (finding,) = diagnose_training(context, compute_health(context))
    assert finding.trouble == "overfitting"
    assert "held-out rows" in finding.evidence


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_learning_rate_of_10_is_divergence(activation):
    labels = VALUES > 0
    validation = (X[200:], labels[200:])
    options = {"x": X[:200], "optimizer": Adam(10), "batch_size": 10, "validation": validation}
    network, _, _ = train_network([4, 4, 2, 1], labels[:200], activation, "sigmoid", **options)
    (finding,) = inspect(network, *validation).diagnosis()
    assert finding.trouble == "divergence"
    assert finding.remedy.startswith("Lower the learning rate")


def test_dead_units_have_one_remedy_and_state_the_loss():
    network = Network.of_sizes([4, 8, 1], seed=0)
    network.layers[0].biases[:] = -30
    network.train(X, VALUES, epochs=20, optimizer=Adam(0.01))
    (finding,) = inspect(network, X, VALUES).diagnosis()
    assert finding.trouble == "dead units"
    assert "the loss is 100% of that of a constant prediction" in finding.evidence


def test_large_penalty_is_underfitting_with_that_remedy():
    network = Network.of_sizes([4, 16, 16, 1], "tanh", l2=10, seed=0)
    network.train(X, VALUES, epochs=40, optimizer=Adam(0.01))
    (finding,) = inspect(network, X, VALUES).diagnosis()
    assert (finding.trouble, finding.remedy) == (
        "underfitting",
        "Lower the penalty on the weights.",
    )


def test_class_weights_are_not_mistaken_for_underfitting():
    labels = NOISY_VALUES > 4
    row_weights = np.where(labels, 1 / labels.mean(), 1)
    arguments = train_network([4, 1], labels, output="sigmoid", row_weights=row_weights)
    assert diagnose_problems(*arguments) == ["biased probabilities"]


def test_quantile_network_is_judged_by_its_own_loss():
    network = Network.of_sizes([4, 8, 1], "tanh", loss="quantile", loss_parameter=0.9, seed=0)
    network.train(X, NOISY_VALUES, epochs=100, optimizer=Adam(0.01))
    assert np.mean((network.predict(X) - NOISY_VALUES) ** 2) > NOISY_VALUES.var()
    assert diagnose_problems(network, X, NOISY_VALUES) == []


def test_target_without_signal_is_inconclusive():
    noise = np.random.default_rng(1).normal(size=300)
    assert diagnose_problems(*train_network([1, 1], noise, x=X[:, :1])) == ["inconclusive"]


SHIFTS = {
    "outside the training range": lambda frame: frame.assign(body_mass_g=frame.body_mass_g / 1000),
    "missing": lambda frame: frame.assign(bill_length_mm=np.nan),
    "new category": lambda frame: frame.assign(island="Anvers"),
}


@pytest.mark.parametrize("condition", SHIFTS)
def test_shift_names_only_the_changed_column(penguins, condition):
    model, frame, species = penguins
    shifted = SHIFTS[condition](frame)
    (finding,) = inspect(model, shifted, species).diagnosis()
    assert finding.trouble == "shifted rows"
    assert condition in finding.evidence
    for name in frame.columns:
        assert (f"{name} (" in finding.evidence) == (not frame[name].equals(shifted[name]))


@pytest.mark.parametrize("label", ["Adelie", "Chinstrap", "Gentoo"])
def test_new_rows_of_one_class_have_no_findings(penguins, label):
    model, frame, species = penguins
    rows = species.index[species == label][:25]
    assert diagnose_problems(model, frame.loc[rows], species[rows]) == []


@pytest.mark.parametrize("label", [False, True])
def test_new_rows_of_one_class_have_no_findings_without_provenance(label):
    labels = VALUES > 0
    network, _, _ = train_network([4, 8, 1], labels[:200], output="sigmoid", x=X[:200])
    new_rows = 200 + np.flatnonzero(labels[200:] == label)[:25]
    assert diagnose_problems(network, X[new_rows], labels[new_rows]) == []


def test_changed_target_is_a_shift_without_columns(regressor):
    frame = pd.DataFrame(X[200:], columns=list("abcd"))
    assert diagnose_problems(regressor, frame, VALUES[200:]) == []
    (finding,) = inspect(regressor, frame, VALUES[200:] + 8).diagnosis()
    assert finding.trouble == "shifted rows"
    assert "a constant prediction would do better. No column explains" in finding.evidence


def test_column_that_collapses_onto_its_median_is_named_as_in_prediction(regressor):
    frame = pd.DataFrame(X[200:], columns=list("abcd"))
    median = np.median(X[:200, 2])
    frame["c"] = median + (frame["c"] - median) / 100
    with pytest.warns(UserWarning, match="c .100% of its values other than") as caught:
        regressor.predict(frame)
    (finding,) = inspect(regressor, frame, VALUES[200:]).diagnosis()
    assert finding.trouble == "shifted rows"
    assert finding.evidence.split("differ from training: ")[1] in str(caught[0].message)


def test_shift_of_a_standardized_input_is_found_without_training_statistics():
    network, _, _ = train_network([4, 16, 1], VALUES[:200], x=X[:200])
    frame = pd.DataFrame(X[200:] + np.array([0, 0, 50, 0]), columns=list("abcd"))
    (finding,) = inspect(network, frame, VALUES[200:]).diagnosis()
    assert finding.trouble == "shifted rows"
    assert finding.evidence.endswith(": c (100% of its values are above 1).")


@pytest.mark.parametrize(
    ("x_offset", "y_offset", "expected"), [(0, 10, "shifted rows"), (5, 0, "inconclusive")]
)
def test_offset_rows_are_not_mistaken_for_overfitting(x_offset, y_offset, expected):
    y = VALUES + 0.3 * (NOISY_VALUES - VALUES)
    network, _, _ = train_network([4, 16, 1], y[:200], x=X[:200])
    assert diagnose_problems(network, X[200:] + x_offset, y[200:] + y_offset) == [expected]


def test_unscaled_target_is_named_in_the_remedy():
    (finding,) = inspect(*train_network([4, 16, 1], 1e4 * VALUES)).diagnosis()
    assert finding.trouble == "underfitting"
    assert finding.remedy.startswith("Standardize the target")


def test_unchecked_problems_follow_from_the_available_evidence():
    network, x, y = train_network([4, 8, 1], VALUES)
    assert set(find_unchecked_problems(create_context(network, x, y))) == {
        "overfitting",
        "shifted rows",
    }
    new_rows = create_context(network, x, y, provenance=Provenance(seen="none"))
    assert set(find_unchecked_problems(new_rows)) == {"shifted rows"}
    assert "underfitting" in find_unchecked_problems(create_context(network, x[:20], y[:20]))


@pytest.mark.parametrize("row_count", [8, 60])  # fewer and more rows than columns
@pytest.mark.parametrize("max_weight", [1, 30])
def test_closed_form_equals_leave_one_group_out_ridge_regression(
    row_count, max_weight, monkeypatch
):
    x, y = load_diabetes(return_X_y=True)
    groups = np.arange(row_count) % (row_count - 3)  # three pairs of equal rows
    x, y = scale(x[groups]), y[:row_count]
    monkeypatch.setattr(reference, "_RIDGE_PENALTIES", np.array([0.01]))
    weights = np.geomspace(1, max_weight, row_count)
    weights /= weights.mean()
    ridge = Ridge(alpha=0.01 * (weights @ (x - weights @ x / row_count) ** 2).sum())
    options = {"groups": groups, "cv": LeaveOneGroupOut(), "params": {"sample_weight": weights}}
    predictions = reference._predict_left_out_rows([x], y[:, None], groups, weights)
    np.testing.assert_allclose(
        predictions[:, 0] + weights @ y / row_count, cross_val_predict(ridge, x, y, **options)
    )


def test_duplicated_rows_do_not_cause_underfitting():
    x, y = load_diabetes(return_X_y=True)
    model = TableRegressor(hidden=[16]).fit(x[:100], y[:100])
    assert diagnose_problems(model, x[:100], y[:100]) == []
    assert diagnose_problems(model, x[:100].repeat(2, axis=0), y[:100].repeat(2)) == []


def test_fit_is_not_judged_on_two_rows_of_a_rare_class():
    x = np.linspace(-1, 1, 40)[:, None]
    y = np.arange(40) >= 38
    context = create_context(Network.of_sizes([1, 1], "tanh", "sigmoid", seed=0), x, y * 1)
    assert diagnose_training(context, compute_health(context)) == []
    assert "fewer than 5 rows" in find_unchecked_problems(context)["underfitting"]


def test_losses_agree_with_scikit_learn():
    x, y = load_breast_cancer(return_X_y=True)
    network, x, y = train_network([30, 4, 1], y, output="sigmoid", x=scale(x), epochs=2)
    evidence = Evidence(create_context(network, x, y))
    assert evidence.loss == pytest.approx(log_loss(y, network(x)), rel=1e-4)
    assert evidence.baseline_loss == pytest.approx(log_loss(y, np.full(len(y), y.mean())))
    probabilities = cross_val_predict(LogisticRegression(), x, y, method="predict_proba")
    assert evidence.reference_loss == pytest.approx(log_loss(y, probabilities), abs=0.02)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_views_of_a_diverged_network_end_at_the_last_finite_frame(dtype, tmp_path):
    inspection = inspect(*train_until_overflow(dtype))
    assert np.isfinite(inspection.cost_along().numbers.ball[:, 1]).all()
    inspection.report(tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert "The numbers overflowed in epoch" in html
    for script in html.split('<script type="application/json"')[1:]:
        chart_json = script[script.index(">") + 1 : script.index("</script>")]
        json.loads(chart_json, parse_constant=pytest.fail)  # fails on NaN and Infinity


@pytest.mark.parametrize(("final_loss", "is_overfitted"), [(0.9, False), (0.3, True)])
def test_validation_rise_is_overfitting_only_with_a_low_training_loss(final_loss, is_overfitted):
    context = create_context(*train_network([4, 16, 1], VALUES, epochs=3))
    baseline = Evidence(context).baseline_loss
    context.curves = context.curves._replace(
        loss=baseline * np.array([1, 0.95, final_loss]),
        validation_loss=baseline * np.array([0.8, 1, 0.96]),
    )
    assert bool(detect_validation_rise(Evidence(context))) == is_overfitted


def test_sample_weights_do_not_make_unchanged_rows_look_shifted():
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(0, 2.5, (2000, 1))
    y = np.log(amounts[:, 0]) + rng.normal(size=2000)
    model = TableRegressor(hidden=[4], epochs=2).fit(
        amounts[:1000], y[:1000], amounts[:1000, 0] + 1
    )
    findings = inspect(model, amounts[1000:], y[1000:]).diagnosis()
    assert not any("differ from training" in finding.evidence for finding in findings)
