"""Every option either takes effect, or is reported by name."""

import copy

import numpy as np
import pytest
from cases import make_problem
from numpy.testing import assert_array_equal

from glassnet import InputError, MLPRegressor, Network, Population, schedules


def test_dropout_without_a_hidden_layer_warns_at_the_callers_line():
    network, x, y = make_problem([4, 3], 20)
    for model, dropout in [(network, 0.5), (Population(network, [0, 1]), [0, 0.5])]:
        with pytest.warns(UserWarning, match="dropout=.* without a hidden layer") as records:
            model.train(x, y, epochs=1, dropout=dropout)
        assert [record.filename for record in records] == [__file__]
        assert model.history.epochs == 1


@pytest.mark.parametrize(
    "options", [{}, {"patience": 4, "tolerance": 0.5}, {"patience": 3, "tolerance": 0.25}]
)
def test_resuming_with_other_early_stopping_warns(options):
    network, x, y = make_problem([4, 8, 3], 20)
    network.train(x, y, epochs=3, patience=3, tolerance=0.5, callback=lambda _: True)
    network.train(x, y, epochs=3, patience=3, tolerance=np.float32(0.5), resume=True)
    with pytest.warns(UserWarning, match=r"resume=True, .* with patience=3, tolerance=0\.5"):
        network.train(x, y, epochs=3, resume=True, **options)


def test_schedule_that_is_falsy_takes_effect():
    network, x, y = make_problem([4, 8, 3], 20)
    expected = copy.deepcopy(network)
    network.train(x, y, epochs=2, schedule=np.poly1d([0.5]))  # its length is its degree, 0
    expected.train(x, y, epochs=2, schedule=lambda time: 0.5)
    assert_array_equal(network.weights, expected.weights)
    with pytest.raises(InputError, match="schedule must be a function"):
        network.train(x, y, schedule=0)


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_calls_a_callback_that_is_falsy(solver):
    class IterationRecorder(list):
        def __call__(self, estimator):
            self.append(estimator.n_iter_)

    _, x, y = make_problem([4, 2], 20, output="identity")
    recorder = IterationRecorder()
    MLPRegressor(hidden_layer_sizes=2, solver=solver, max_iter=2, callback=recorder).fit(x, y)
    assert recorder == [1, 2]


@pytest.mark.parametrize("solver", ["lbfgs", "lm"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_precision_with_a_second_order_solver_warns(solver):
    _, x, y = make_problem([4, 2], 20, output="identity")
    estimator = MLPRegressor(hidden_layer_sizes=2, solver=solver, max_iter=1, precision="tf32")
    with pytest.warns(UserWarning, match="precision='tf32' has no effect without solver='adam'"):
        estimator.fit(x, y)
    assert estimator.training_precision_ == "float64"


def test_trace_refuses_row_weights_without_targets():
    network, x, _ = make_problem([4, 3], 20)
    with pytest.raises(InputError, match="row_weights has no effect without y"):
        network.trace(x, row_weights=np.ones(20))


def test_hidden_activation_without_a_hidden_layer_warns():
    with pytest.warns(match="hidden='sigmoid' has no effect"):
        network = Network.of_sizes([4, 1], "sigmoid")
    assert network.layers[0].activation == "identity"


def test_schedule_that_ended_in_an_earlier_call_warns():
    network, x, y = make_problem([4, 8, 3], 50)
    network.train(x, y, epochs=3, schedule=schedules.Cosine(3))
    with pytest.warns(match="schedule is 0 from epoch 3 on"):
        network.train(x, y, epochs=3, schedule=schedules.Cosine(3))
