"""Each claim in the lesson's text, against its chart's numbers or a NumPy computation."""

import itertools
import re

import numpy as np
import pytest
from markupsafe import Markup
from reference import ReferenceNetwork
from scipy.cluster.hierarchy import fclusterdata
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit

from glassnet import Network
from glassnet.report.lesson import Lesson

X = np.array([0.1, 0.2, 0.5, 0.6, 0.8, 1.0])
Y = np.array([0, 0, 1, 1, 0, 0])
INITIAL_WEIGHTS = np.array([0.1, 2, 0.1, -2, 3, 0.1, 0.1])


class RenderedLesson:
    """The text, the tables and the charts of a lesson's page."""

    def __init__(self, **options):
        self.lesson = Lesson(**options)
        self.page = self.lesson.create_page()
        self.html = re.search(r"<main.*?</main>", self.page.render_html(), re.DOTALL)[0]
        self.text = Markup(self.html).striptags()

    def assert_states(self, *phrases):
        for phrase in phrases:
            assert phrase in self.text

    def get_numbers(self, title):
        """Return the numbers of every chart whose title starts with `title`, in page order."""
        return [chart.numbers for chart in self.page.charts if chart.title.startswith(title)]

    def read_table(self, table_id):
        """Return the text of each cell below the header row."""
        table = re.search(f'<table id="{table_id}">.*?</table>', self.html, re.DOTALL)[0]
        rows = re.findall(r"<tr>.*?</tr>", table, re.DOTALL)[1:]
        return [re.findall(r"<t[hd]>(.*?)</t[hd]>", row.replace("−", "-")) for row in rows]

    def read_weight_columns(self, table_id):
        return np.array([row[1:] for row in self.read_table(table_id)], float).T


@pytest.fixture(scope="module")
def rendered():
    return RenderedLesson()


def compute_activations(weights):
    """Return the hidden outputs (6, 2) and the output (6,), by the formulas of section 2."""
    hidden = expit(weights[[0, 2]] + weights[[1, 3]] * X[:, None])
    return hidden, expit(weights[4] + hidden @ weights[5:])


def compute_cost(outputs):
    return np.sum(-Y * np.log(outputs) - (1 - Y) * np.log(1 - outputs))


def describe_result(outputs):
    error_count = np.count_nonzero((outputs >= 0.5) != Y)
    points = f"{error_count} of the six points wrong" if error_count else "all six points right"
    return f"a cost of {compute_cost(outputs):#.4g} and {points}"


def is_monotonic(values):
    return (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()


def test_one_neuron_is_monotonic_and_fails(rendered):
    curve = rendered.get_numbers("The fitted curve")[0]
    assert all(is_monotonic(frame[:, -1]) for frame in curve.grid)
    assert np.count_nonzero(np.diff(Y)) == 2
    assert curve.epochs[-1] == 10_000
    rendered.assert_states(
        "crosses 0.5 once at most, and this task needs two crossings",
        f"After 10,000 epochs the neuron has {describe_result(curve.rows[-1, :, -1])}",
        "2 of the six points wrong",
    )


def test_charts_follow_the_formulas_of_the_network(rendered):
    _, weights = rendered.read_weight_columns("final-weights")
    hidden, outputs = compute_activations(weights)
    (neurons,) = rendered.get_numbers("The neurons of layer 1")
    curve = rendered.get_numbers("The fitted curve")[1]
    np.testing.assert_allclose(neurons.rows[-1], hidden, atol=1e-4)
    np.testing.assert_allclose(curve.rows[-1, :, -1], outputs, atol=1e-3)
    assert all(is_monotonic(values) for values in neurons.grid[-1].T)
    crossings = neurons.axes[0][np.abs(neurons.grid[-1] - 0.5).argmin(axis=0)]
    assert 0.2 < crossings.min() < 0.5 and 0.6 < crossings.max() < 0.8
    rendered.assert_states(
        "each can change at its own value of x",
        f"It ends with {describe_result(curve.rows[-1, :, -1])}",
        f"After 300 epochs the network has {describe_result(curve.rows[-1, :, -1])}",
    )
    assert "does not solve the task" not in rendered.text


def test_straight_line_separates_the_classes_in_hidden_space(rendered):
    space = rendered.get_numbers("Hidden space")[0]
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*space.axes)])
    probabilities = space.outputs[-1, ..., -1].ravel()
    log_odds = np.log(probabilities / (1 - probabilities))
    design = np.column_stack([np.ones(len(grid)), grid])
    plane, *_ = np.linalg.lstsq(design, log_odds)
    np.testing.assert_allclose(design @ plane, log_odds, atol=1e-5)
    np.testing.assert_array_equal(plane[0] + space.points[-1] @ plane[1:] > 0, Y)
    rendered.assert_states("can only divide it by a straight line")


def test_linear_layer_keeps_the_points_on_a_line(rendered):
    space = rendered.get_numbers("Hidden space")[1]
    for points in space.points:
        fractions = (X - X[0]) / (X[-1] - X[0])
        expected = points[0] + fractions[:, None] * (points[-1] - points[0])
        np.testing.assert_allclose(points, expected, atol=1e-9)
    outputs = rendered.lesson.linear_network_charts.performance.predictions[:, 1]
    single_neuron_outputs = rendered.get_numbers("The fitted curve")[0].rows[-1, :, -1]
    assert compute_cost(outputs) >= compute_cost(single_neuron_outputs)
    rendered.assert_states(
        "stay on one straight line, in their old order",
        f"can do no more than one neuron. It ends with {describe_result(outputs)}",
    )


def test_grid_search_result_and_its_ties(rendered):
    weights, _ = rendered.read_weight_columns("final-weights")
    ties = rendered.lesson.grid_result.ties
    costs = [compute_cost(compute_activations(tie)[1]) for tie in ties]
    assert len(np.unique(ties, axis=0)) == 4
    assert costs == pytest.approx([0.501329] * 4, abs=1e-6)
    assert np.isin(weights, np.linspace(-10, 10, 10).round(4)).all()
    rendered.assert_states(
        f"The best has {describe_result(compute_activations(weights)[1])}; 4 networks of the grid"
    )


def test_three_lines_of_backpropagation_give_the_first_step(rendered):
    start, gradient, differences, after = rendered.read_weight_columns("first-step")
    hidden, outputs = compute_activations(start)
    last_deltas = (outputs - Y)[:, None]
    first_deltas = (last_deltas @ start[5:, None].T) * hidden * (1 - hidden)
    first_layer = np.column_stack([first_deltas.sum(axis=0), X @ first_deltas])
    expected = np.r_[first_layer.ravel(), last_deltas.sum(), (hidden.T @ last_deltas).ravel()]

    np.testing.assert_array_equal(start, INITIAL_WEIGHTS)
    np.testing.assert_allclose([gradient, differences], [expected, expected], atol=6e-5)
    np.testing.assert_allclose(after, start - 0.5 * expected, atol=6e-5)
    first_output = hidden[:, 0]
    assert expected[5] == pytest.approx(np.sum((outputs - Y) * first_output))
    assert expected[1] == pytest.approx(
        np.sum((outputs - Y) * start[5] * first_output * (1 - first_output) * X)
    )


def test_derivatives_differ_between_layers(rendered):
    (first_layer,) = rendered.get_numbers("The cost along w1_11")
    (last_layer,) = rendered.get_numbers("The cost along w2_10")
    small = first_layer.ball[0, 2]
    large = last_layer.ball[0, 2]
    assert large > 100 * small > 0
    rendered.assert_states(f"derivative is {large:.4g} by w2_10, but only {small:.3g} by w1_11")


def test_cost_curve_starts_at_the_initial_cost(rendered):
    (curves,) = rendered.get_numbers("Cost by epoch")
    assert curves.loss[0] == pytest.approx(compute_cost(compute_activations(INITIAL_WEIGHTS)[1]))
    rendered.assert_states("The cost at the start of each epoch")


def test_every_landscape_changes_shape(rendered):
    landscapes = rendered.get_numbers("The cost over")
    assert len(landscapes) == 16
    for landscape in landscapes:
        assert landscape.costs[0].argmin() != landscape.costs[-1].argmin()
    rendered.assert_states("the hills in the chart change from epoch to epoch")


def test_best_restarts_are_eight_copies_of_one_function(rendered):
    (minima,) = rendered.get_numbers("Random restarts")
    best_weights = minima.weights[minima.groups == 0]
    hidden, outputs = map(np.array, zip(*map(compute_activations, best_weights), strict=True))
    assert np.ptp(outputs, axis=0).max() < 0.01
    assert fclusterdata(best_weights, 2, criterion="distance").max() == 8
    corners = hidden[:, Y == 1].mean(axis=1).round()
    for corner in itertools.product([0, 1], repeat=2):
        rendered.assert_states(f"{(corners == corner).all(axis=1).sum()} at {corner}")
    rendered.assert_states("in 4 corners", "8 versions", "we make 1,000 restarts")
    assert len(minima.weights) == 1000

    penalty = 0.001 * np.sum(best_weights[0, [1, 3, 5, 6]] ** 2) / 2
    assert minima.costs[0] == pytest.approx(compute_cost(outputs[0]) + penalty)
    # The caption of the chart: the barrier between two copies disappears.
    assert minima.line.max() > 10 * minima.costs[0]
    assert minima.aligned_line.max() == pytest.approx(minima.costs[0], abs=1e-3)


def test_grid_search_and_descent_use_different_corners(rendered):
    spaces = rendered.get_numbers("Hidden space")[2:]
    grid_corner, descent_corner = (
        space.points[-1, Y == 1].mean(axis=0).round() for space in spaces
    )
    assert (grid_corner != descent_corner).any()


def test_larger_output_weights_lower_the_cost(rendered):
    _, weights = rendered.read_weight_columns("final-weights")
    scalings = [np.r_[np.ones(4), np.full(3, factor)] for factor in (1, 1.5, 2, 4)]
    costs = [compute_cost(compute_activations(weights * scaling)[1]) for scaling in scalings]
    assert (np.diff(costs) < 0).all()
    rendered.assert_states("scaling up the last neuron's weights always lowers the cost")


def test_other_outcomes_are_stuck_at_a_higher_cost(rendered):
    (minima,) = rendered.get_numbers("Random restarts")
    costs, fractions, correct_counts, _ = zip(*rendered.read_table("minima-table"), strict=True)
    assert list(fractions) == [f"{count / 1000:.1%}" for count in np.bincount(minima.groups)]
    assert min(map(float, costs[1:])) > 5 * float(costs[0])
    assert [count == "6 of 6" for count in correct_counts] == [True] + [False] * (len(costs) - 1)
    rendered.assert_states(f"have {len(costs)} distinct outcomes. All but the first are stuck")


def compute_penalized_cost(weights):
    return (
        compute_cost(compute_activations(weights)[1]) + 0.0005 * (weights[[1, 3, 5, 6]] ** 2).sum()
    )


def compute_eigenvalues(function, weights, step=1e-3):
    """Return those of the Hessian of `function`, ascending, by second differences."""
    steps = step * np.eye(len(weights))
    signs = list(itertools.product([1, -1], repeat=2))
    hessian = [
        [sum(a * b * function(weights + a * u + b * v) for a, b in signs) for v in steps]
        for u in steps
    ]
    return np.linalg.eigvalsh(hessian) / (4 * step**2)


def test_best_outcome_is_a_minimum_and_types_follow_the_hessian(rendered):
    (minima,) = rendered.get_numbers("Random restarts")
    types = [row[-1] for row in rendered.read_table("minima-table")]
    assert types[0] == "minimum"
    for group, point_type in enumerate(types):
        weights = minima.weights[minima.groups == group][0]
        lowest = compute_eigenvalues(compute_penalized_cost, weights)[0]
        assert (lowest > 1e-4) == (point_type == "minimum")


def test_curvature_chart_has_the_hessians_eigenvalues_and_two_over_the_rate(rendered):
    (curvature,) = rendered.get_numbers("Curvature")
    expected = compute_eigenvalues(
        lambda weights: compute_cost(compute_activations(weights)[1]),
        rendered.lesson.network.weights,
    )
    np.testing.assert_allclose(curvature.eigenvalues, expected[::-1], atol=1e-4)
    assert (curvature.stability_limits == 4).all()


def test_optimizers_share_one_landscape_and_levenberg_marquardt_arrives_first(rendered):
    (comparison,) = rendered.get_numbers("Three optimizers")
    other_weights = rendered.lesson.network.weights[2:]

    def compute_landscape(point):
        return compute_penalized_cost(np.append(point, other_weights))

    for path in comparison.paths:
        np.testing.assert_array_equal(path.points[0], INITIAL_WEIGHTS[:2])
        np.testing.assert_allclose(path.costs, list(map(compute_landscape, path.points)))
    descent, _, levenberg_marquardt = comparison.paths
    gradient = approx_fprime(descent.points[0], compute_landscape)
    first_step = descent.points[1] - descent.points[0]
    np.testing.assert_allclose(first_step, -descent.learning_rate * gradient, rtol=1e-4)
    best = minimize(compute_landscape, INITIAL_WEIGHTS[:2], method="Nelder-Mead")
    np.testing.assert_allclose(levenberg_marquardt.points[-1], best.x, rtol=1e-3)
    step_counts = [
        int(row[-1].removeprefix("over ")) for row in rendered.read_table("optimizer-table")
    ]
    assert step_counts[2] < min(step_counts[:2]) / 2


def test_small_rate_is_slow_and_large_rate_oscillates(rendered):
    (sweep,) = rendered.get_numbers("Learning rates")
    rise_fractions = (np.diff(sweep.costs, axis=0) > 0).mean(axis=0)
    assert len(sweep.rates) == 5
    np.testing.assert_allclose(sweep.costs[0], 12.678077)
    assert rise_fractions[0] == 0 and sweep.costs[-1, 0] > 5 * sweep.costs[-1, 2]
    assert 0.3 < rise_fractions[-1] < 0.7
    rendered.assert_states("the cost falls slowly", "the cost jumps up and down")


def test_only_standardizing_and_adam_help(rendered):
    rates = {setup: int(rate[:-1]) for setup, rate in rendered.read_table("success-rates")}
    reference_rate = next(iter(rates.values()))
    better_setups = [setup for setup, rate in rates.items() if rate > reference_rate]
    assert better_setups == ["With x standardized", "With Adam, and η = 0.1"]
    assert rates["With an L2 penalty of 0.1"] == 0
    rendered.assert_states("only standardizing and Adam help", "forbids the steep curves")


def test_error_signal_vanishes_at_every_epoch(rendered):
    (signals,) = rendered.get_numbers("The error signal")
    sigmoid, relu = signals.deltas["sigmoid"], signals.deltas["ReLU"]
    assert sigmoid.shape == (len(signals.epochs), 6 + 1)
    assert (np.diff(sigmoid, axis=1) > 0).all()
    assert (sigmoid[:, -1] / sigmoid[:, 0]).min() > 10_000
    assert (relu[:, -1] / relu[:, 0]).max() < 200
    rendered.assert_states(
        "Behind six hidden layers",
        "over 10,000 times smaller than in the last, at every epoch",
        "the factor stays under 200",
    )


def read_depth_chart(rendered, title):
    """Return the x values, and the curves (seeds, x) for neither, layer norm, residual and both."""
    (curves,) = rendered.get_numbers(title)
    assert list(curves) == ["neither", "layer norm", "residual connections", "both"]
    return curves["both"][0], np.array([values for _, values in curves.values()])


def test_depth_charts_match_the_reference_network(rendered):
    _, deltas = read_depth_chart(rendered, "δ at the initial weights")
    distances, changes = read_depth_chart(rendered, "The first layer's landscape")
    _, costs = read_depth_chart(rendered, "Training the deep networks")
    x = X[:, None]
    for variant, (residual, layer_norm) in enumerate(itertools.product([False, True], repeat=2)):
        options = {"layer_norm": layer_norm, "residual": residual, "seed": 5, "dtype": float}
        reference = ReferenceNetwork(
            Network.of_sizes([1, *[8] * 6, 1], "sigmoid", "sigmoid", reduction="sum", **options)
        )
        sizes = [np.sqrt(np.mean(d**2)) for d in reference.compute_deltas(x, Y, np.ones(6))]
        np.testing.assert_allclose(deltas[variant, 5], np.divide(sizes, sizes[-1]))
        assert costs[variant, 5, 0] == pytest.approx(reference.loss(x, Y))
        gradient = reference.gradient(x, Y)[0][:, :2]
        reference.matrices[0][:, :2] -= distances[-1] * gradient / np.linalg.norm(gradient)
        assert changes[variant, 5, -1] == pytest.approx(reference.loss(x, Y) - costs[variant, 5, 0])


def test_layer_norm_and_residual_connections_preserve_the_error_signal(rendered):
    _, deltas = read_depth_chart(rendered, "δ at the initial weights")
    neither, layer_norm, residual, both = 1 / deltas[..., 0]
    assert len(neither) == 8
    assert neither.min() > 10_000
    assert layer_norm.min() > 80 and layer_norm.max() < 1100
    assert residual.min() > 6 and residual.max() < 11
    assert both.max() < 3
    rendered.assert_states(
        "the same 8 seeds",
        "over 10,000 times smaller than in the last with neither addition",
        "from 80 to 1,100, with residual connections from 6 to 11, and with both under 3",
    )


def test_layer_norm_and_residual_connections_steepen_the_first_layers_landscape(rendered):
    distances, changes = read_depth_chart(rendered, "The first layer's landscape")
    ranges = np.ptp(changes, axis=2)
    assert ranges[0].max() < 0.01 and ranges[1].max() < 0.05 and ranges[2:].min() > 1
    center = np.abs(distances).argmin()
    neither, layer_norm, residual, both = changes[..., center - 1] - changes[..., center + 1]
    assert (np.minimum(layer_norm, residual) > neither).all() and (neither > 0).all()
    assert (np.maximum(layer_norm, residual) < both).all()
    rendered.assert_states(
        "by less than 0.01 with neither addition, by less than 0.05 with layer norm, and by more "
        "than 1 with residual connections or both",
        "steeper for every seed, and both together make it steepest",
    )


def test_only_the_deep_networks_with_both_additions_solve_the_task(rendered):
    _, costs = read_depth_chart(rendered, "Training the deep networks")
    # One misclassified point alone costs more than ln 2.
    assert costs[3, :, -1].max() < np.log(2) and costs[:3, :, -1].min() > 3
    results = rendered.lesson.depth_experiment.results.values()
    assert [np.sum(result.correct_counts == 6) for result in results] == [0, 0, 0, 8]
    assert np.diff(costs[3]).max() > 1
    rendered.assert_states(
        "for 750 epochs. With both additions, every seed gets all six points right, although some "
        "steps overshoot on the way. With one or neither, no seed does."
    )


def test_network_fits_the_curve_better_than_a_line(rendered):
    curve = rendered.get_numbers("The fitted curve")[2]
    x = curve.axes[0][np.abs(curve.axes[0]) <= 3]
    truth = np.sin(2 * x) + 0.3 * x
    fitted = curve.grid[-1, np.abs(curve.axes[0]) <= 3, 0]
    line = np.polynomial.Polynomial.fit(x, truth, 1)(x)
    stated = re.search(
        r"is (\d\.\d+)\. That of the best straight line.*?is (\d\.\d+)", rendered.text
    )
    noise = 0.15
    expected = [
        np.hypot(np.sqrt(np.mean((values - truth) ** 2)), noise) for values in (fitted, line)
    ]
    assert list(map(float, stated.groups())) == pytest.approx(expected, rel=0.1)
    assert expected[0] < expected[1] / 4


def test_text_follows_another_run():
    rendered = RenderedLesson(learning_rate=0.2, epochs=1)
    _, gradient, _, after = rendered.read_weight_columns("first-step")
    np.testing.assert_allclose(after, INITIAL_WEIGHTS - 0.2 * gradient, atol=1e-4)
    curve = rendered.get_numbers("The fitted curve")[1]
    rendered.assert_states(
        f"After 1 epoch the network has {describe_result(curve.rows[-1, :, -1])}",
        "the network does not solve the task",
    )
