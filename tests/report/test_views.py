"""The views of `inspect`, with their numbers checked against direct computation."""

import pickle

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
import scipy.sparse
from report.models import (
    LABELS,
    VALUES,
    VIEW_NAMES,
    X,
    fit_table_classifier,
    train_lecture_network,
    train_network,
)
from sklearn import neural_network
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from glassnet import InputError, MLPClassifier, MLPRegressor, Network, TableClassifier, inspect
from glassnet.analysis.symmetry import align_weights, match_neurons
from glassnet.report.toy_datasets import LECTURE_DATA, LECTURE_INITIAL_WEIGHTS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_estimator(estimator, y):
    return estimator.fit(X, y), X, y


# Each returns the arguments of `inspect`.
MODEL_FACTORIES = {
    "deep": lambda: train_network([4, 3, 1, 5, 2, 2, 1], VALUES),
    "two outputs": lambda: train_network([4, 5, 2], np.c_[VALUES, X[:, 3]]),
    "three units": lambda: train_network([4, 3, 1], LABELS > 0, output="sigmoid"),
    "one column": lambda: train_network([1, 9, 3], LABELS, output="softmax", x=X[:, 2]),
    "40 classes": lambda: train_network([4, 8, 40], np.arange(300) % 40, output="softmax"),
    "untrained": lambda: (Network.of_sizes([4, 6, 1], seed=0), X[:3], VALUES[:3]),
    "drop-in": lambda: fit_estimator(MLPClassifier(8, early_stopping=True), LABELS),
    "multilabel": lambda: fit_estimator(MLPClassifier(8), X > 0),
    "sparse, Poisson": lambda: (
        MLPRegressor(loss="poisson").fit(X, LABELS),
        scipy.sparse.csr_array(X),
        LABELS,
    ),
    "scikit-learn": lambda: fit_estimator(
        neural_network.MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", max_iter=20), VALUES
    ),
    "pipeline": lambda: fit_estimator(
        make_pipeline(StandardScaler(), neural_network.MLPClassifier(8, max_iter=9)), LABELS
    ),
    "table": fit_table_classifier,
}


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def compute_reference_activations(weights):
    """Return the lecture network's hidden activations (6, 2) and outputs (6,)."""
    hidden = sigmoid(weights[[0, 2]] + np.outer(LECTURE_DATA[0], weights[[1, 3]]))
    return hidden, sigmoid(weights[4] + hidden @ weights[5:])


def compute_reference_cost(weights, overrides=None):
    """Return the lecture network's cost. `overrides` maps weight indices to new values."""
    weights = np.array(weights)
    for index, value in (overrides or {}).items():
        weights[index] = value
    _, outputs = compute_reference_activations(weights)
    return -np.log(np.where(LECTURE_DATA[1], outputs, 1 - outputs)).sum()


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_all_views_and_the_report_support_every_model_type(model_name, tmp_path):
    inspection = inspect(*MODEL_FACTORIES[model_name]())
    for view_name in VIEW_NAMES:
        figure = getattr(inspection, view_name)()
        assert isinstance(figure, go.Figure)
        assert figure.data
        assert figure.caption
        assert len(figure.numbers)
    for layer in inspection.worked().numbers.layers:
        for update in layer.updates:
            assert update.gradient == pytest.approx(update.error * update.input)
            assert update.gradient == pytest.approx(update.difference, abs=1e-7, rel=1e-5)
    inspection.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 15e6


def test_network_without_hidden_layers_has_a_report_but_no_hidden_space(tmp_path):
    inspection = inspect(*train_network([4, 1], VALUES))
    inspection.report(tmp_path / "page.html")
    with pytest.raises(InputError, match="the network has 0"):
        inspection.hidden_space()


def test_landscape_uses_the_weights_of_each_epoch():
    inspection = inspect(train_lecture_network(), *LECTURE_DATA)
    landscape = inspection.landscape((1, 1, 0), (2, 1, 2)).numbers
    for frame in (0, 7, -1):
        weights = train_lecture_network(epochs=int(landscape.epochs[frame])).weights
        expected_costs = [
            [compute_reference_cost(weights, {0: x, 6: y}) for x in landscape.axes[0][::8]]
            for y in landscape.axes[1][::8]
        ]
        np.testing.assert_allclose(landscape.costs[frame, ::8, ::8], expected_costs, rtol=1e-6)
        expected_position = [weights[0], weights[6], compute_reference_cost(weights)]
        np.testing.assert_allclose(landscape.ball[frame], expected_position)


def test_landscape_pairs_a_given_weight_with_a_different_default():
    inspection = inspect(*train_network([1, 1], VALUES, x=X[:, 2]))
    for address in [(1, 1, 0), (1, 1, 1)]:  # one of the two is the default for each axis
        for options in [{"first": address}, {"second": address}]:
            title = inspection.landscape(**options).layout.title.text
            assert "w1_10" in title
            assert "w1_11" in title


def test_cost_slice_matches_the_reference_cost_and_central_differences():
    cost_slice = inspect(train_lecture_network(), *LECTURE_DATA).cost_along((1, 2, 1)).numbers

    def compute_costs(offset):
        values = cost_slice.values + offset
        return np.array([compute_reference_cost(LECTURE_INITIAL_WEIGHTS, {3: w}) for w in values])

    np.testing.assert_allclose(cost_slice.costs[0], compute_costs(0))
    expected_derivatives = (compute_costs(1e-5) - compute_costs(-1e-5)) / 2e-5
    np.testing.assert_allclose(cost_slice.derivatives[0], expected_derivatives, atol=1e-7)


@pytest.mark.parametrize("principal", [True, False])
def test_plane_reports_both_true_and_projected_costs(principal):
    network = train_lecture_network()
    figure = inspect(network, *LECTURE_DATA).plane(principal)
    plane = figure.numbers
    projected_costs = [
        compute_reference_cost(network.weights + point @ plane.directions) for point in plane.path
    ]
    np.testing.assert_allclose(plane.plane_costs, projected_costs)
    np.testing.assert_allclose(plane.true_costs[[0, -1]], [12.678077, 0.418921], atol=1e-6)
    assert abs(plane.true_costs[0] - plane.plane_costs[0]) > 0.1
    assert {"true cost", "cost in the plane"} <= {trace.name for trace in figure.data}


def test_hidden_space_of_a_narrow_layer_is_exact():
    network = train_lecture_network()
    weights = network.weights
    figure = inspect(network, *LECTURE_DATA).hidden_space()
    space = figure.numbers
    expected_points, _ = compute_reference_activations(weights)
    np.testing.assert_allclose(space.points[-1], expected_points)
    z = weights[4] + weights[5] * space.axes[0] + weights[6] * space.axes[1][:, None]
    np.testing.assert_allclose(space.outputs[-1, ..., 1], sigmoid(z))
    assert "projected" not in figure.caption


def test_hidden_space_of_a_wide_layer_is_projected_on_principal_directions():
    network, x, y = train_network([4, 10, 1], VALUES)
    figure = inspect(network, x, y).hidden_space()
    space = figure.numbers
    variances = np.linalg.svd(np.cov(network.layers[0](X).T))[1]
    assert space.kept == pytest.approx(variances[:2].sum() / variances.sum(), abs=1e-4)
    np.testing.assert_allclose(space.points[-1].var(axis=0, ddof=1), variances[:2], rtol=1e-3)
    assert "projected" in figure.caption


def test_boundary_holds_other_columns_at_their_medians():
    network, x, y = train_network([4, 10, 1], VALUES)
    response = inspect(network, x, y).boundary(["x2", 0]).numbers
    row = np.median(X, axis=0)
    row[2] = response.axes[0][5]
    row[0] = response.axes[1][20]
    assert response.grid[-1, 20, 5, 0] == pytest.approx(network(row)[0, 0], abs=1e-5)


def test_importance_ranks_columns_and_effects_match_sklearn_partial_dependence():
    model = MLPRegressor(hidden_layer_sizes=32, learning_rate_init=0.01, random_state=0)
    inspection = inspect(model.fit(X, VALUES), X, VALUES)
    names = inspection.importance().numbers.names
    assert (names[0], names[-1]) == ("x2", "x3")
    dependence = inspection.effects("x2").numbers["x2"]
    x = X[inspection.rows[:500]]
    expected = partial_dependence(model, x, [2], custom_values={2: dependence.values})
    np.testing.assert_allclose(dependence.predictions[:, 0], expected.average[0], atol=1e-9)


def test_table_model_is_scored_as_an_ensemble_and_traced_per_member():
    model, frame = fit_table_classifier()
    inspection = inspect(model, frame.drop(columns="sex"), frame["sex"], member=5)
    expected_probabilities = model.predict_proba(frame)[inspection.rows]
    np.testing.assert_allclose(inspection.mistakes().numbers.predictions, expected_probabilities)
    assert inspection.scores()[0].model == model.score(frame, frame["sex"])

    member_predictions = [
        inspect(model, frame, member=member).worked(row=0).numbers.prediction
        for member in range(16)
    ]
    blend_weights = [ensemble.blend_weight for ensemble in model.model_.ensembles]
    member_weights = np.repeat(sorted(blend_weights, reverse=True), 4) / 4  # four folds each
    np.testing.assert_allclose(
        np.dot(member_weights, member_predictions), expected_probabilities[0], atol=1e-5
    )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_estimator_records_snapshots_but_does_not_pickle_them(solver):
    model = MLPRegressor(solver=solver, max_iter=60, random_state=0).fit(X, VALUES)
    cost_slice = inspect(model, X, VALUES).cost_along().numbers
    assert len(cost_slice.epochs) > 20
    assert cost_slice.epochs[-1] == model.n_iter_
    assert cost_slice.ball[0, 1] > 3 * cost_slice.ball[-1, 1]
    assert len(pickle.dumps(model)) < 50_000


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_alignment_undoes_neuron_permutations_and_sign_flips(activation):
    rng = np.random.default_rng(1)
    network = Network.of_sizes([4, 6, 2], activation, seed=0, dtype=float)
    network.layers[0].biases = rng.normal(size=6)
    allow_flips = activation != "relu"
    permutation = rng.permutation(6)
    signs = np.array([1, -1, -1, 1, -1, 1]) if allow_flips else np.ones(6)

    hidden_matrix = network.layers[0].matrix[permutation] * signs[:, None]
    outgoing = network.layers[1].matrix[:, 1 + permutation]
    biases = network.layers[1].matrix[:, 0].copy()
    if activation == "sigmoid":  # σ(-z) = 1 - σ(z)
        biases += outgoing[:, signs < 0].sum(axis=1)
    output_matrix = np.column_stack([biases, outgoing * signs])
    weights = np.concatenate([hidden_matrix.ravel(), output_matrix.ravel()])
    equivalent = Network.of_sizes([4, 6, 2], activation, weights=weights, dtype=float)
    np.testing.assert_allclose(equivalent(X), network(X))

    reference = network.layers[0](X)
    other = equivalent.layers[0](X)
    match = match_neurons(
        reference - reference.mean(axis=0), other - other.mean(axis=0), allow_flips
    )
    assert match.distance < 1e-6
    aligned = align_weights(network.objective.architecture, weights, network.weights, [match])
    np.testing.assert_allclose(aligned, network.weights, atol=1e-12)


def test_restarts_group_symmetric_copies_as_one_minimum():
    minima = inspect(train_lecture_network(), *LECTURE_DATA).restarts(starts=100).numbers
    assert minima.shares.sum() == pytest.approx(1)
    assert minima.shares[0] > 0.5
    assert minima.line.max() > 1
    assert minima.aligned_line.max() < 0.1
    assert minima.line[0] == pytest.approx(compute_reference_cost(minima.weights[0]))


def test_learning_rate_sweep_starts_from_the_initial_weights():
    network = train_lecture_network()
    sweep = inspect(network, *LECTURE_DATA).learning_rates([0.1, 0.5], "sgd", 300).numbers
    np.testing.assert_allclose(sweep.costs[:, 1], network.history.loss)


def test_class_colors_are_distinct_and_agree_across_traces():
    figure = inspect(*train_network([4, 8, 11], np.arange(300) % 11, output="softmax")).boundary()
    heatmap, points, *legend = figure.data
    legend_colors = [entry.marker.color for entry in legend]
    assert len(set(legend_colors)) == 11
    for color_scale, low, high in [
        (heatmap.colorscale, heatmap.zmin, heatmap.zmax),
        (points.marker.colorscale, points.marker.cmin, points.marker.cmax),
    ]:
        colors = [
            next(color for stop, color in color_scale if stop > position)
            for position in (np.arange(11) - low) / (high - low)
        ]
        assert colors == legend_colors


def test_reordered_columns_are_rejected():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = neural_network.MLPClassifier(4, max_iter=5).fit(frame, LABELS)
    with pytest.raises(ValueError, match="feature names should match"):
        inspect(model, frame[list("bacd")], LABELS)


def test_exported_animation_does_not_play_on_load():
    network = Network.of_sizes([1, 2, 1], seed=0)
    x = np.linspace(0, 1, 8)
    network.train(x, x, epochs=3)
    diagram = inspect(network, x, x).diagram()
    assert "Plotly.animate" not in diagram.to_html(include_plotlyjs=False)
    assert "Plotly.animate" in diagram.to_html(include_plotlyjs=False, auto_play=True)


@pytest.mark.parametrize("class_weight", [{0: 4}, "balanced"])
def test_cost_of_a_classifier_has_its_class_weights(class_weight):
    y = (np.quantile(VALUES, 0.8) < VALUES).astype(int)
    model = MLPClassifier((), solver="lbfgs", alpha=0, class_weight=class_weight).fit(X, y)
    _, cost, _ = inspect(model, X, y).cost_along((1, 1, 1)).numbers.ball[-1]
    assert cost == pytest.approx(model.loss_)
    with pytest.raises(InputError, match="member is for a table model"):
        inspect(model, X, y, member=1)


@pytest.mark.parametrize(("bias", "is_rare"), [(-4.2, True), (0, False)])
def test_probability_axes_fit_the_data(bias, is_rare):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 1))
    weights = [bias, 0.7 if is_rare else 3]
    network = Network.of_sizes([1, 1], output="sigmoid", weights=weights)
    probabilities = network(x)[:, 0]
    y = rng.random(len(x)) < probabilities
    inspection = inspect(network, x, y)

    calibration = inspection.calibration()
    points = np.append(calibration.numbers.promised, calibration.numbers.observed)
    for low, high in (calibration.layout.xaxis.range, calibration.layout.yaxis.range):
        assert low < points.min() and points.max() < high < low + 1.2 * np.ptp(points)

    figure = inspection.thresholds()
    low, high = figure.layout.xaxis.range
    assert low < probabilities.min() and np.quantile(probabilities[y], 0.9) < high
    assert (high < 0.2) == (figure.layout.yaxis.range[1] < 0.3) == is_rare
    assert ("beyond the axis" in figure.caption) == is_rare
    assert [trace.yaxis for trace in figure.data if trace.name == "recall"] == [
        "y2" if is_rare else "y"
    ]


@pytest.mark.parametrize(("positive_class", "expected"), [(1, 0.2), (0, 0.8)])
def test_every_decision_boundary_is_at_the_threshold(positive_class, expected):
    y = (VALUES > 0) * 1
    model = TableClassifier(hidden=[3], epochs=2, threshold=0.2, positive_class=positive_class)
    inspection = inspect(model.fit(X, y), X, y)
    levels = [
        inspection.boundary([0, 1]).data[1].contours.start,
        inspection.boundary(0).data[0].y[0],
        inspection.hidden_space().data[0].isomin,
        inspection.output_surface().data[1].z[0][0],
    ]
    assert levels == pytest.approx([expected] * 4)
