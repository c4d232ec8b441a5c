"""A pytest plugin that replaces scikit-learn's MLP classes with glassnet's.

Five of scikit-learn's tests read private attributes. The adapter below computes those from
glassnet's own solver state and engine, so that the whole test module runs.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from sklearn import neural_network

import glassnet
from glassnet.estimators.parameters import Parameters
from glassnet.estimators.solvers import StochasticSolver


class MLPClassifier(glassnet.MLPClassifier):
    def __getattr__(self, name):  # not a property, because one test assigns the attribute
        if name == "_no_improvement_count":
            return self._solver_state.run.early_stopping.epochs_without_improvement[0]
        return object.__getattribute__(self, name)

    @property
    def _optimizer(self):
        solver = StochasticSolver(self, objective=None, scorer=None)
        learning_rate = solver._get_learning_rate()
        if solver._is_invscaling:
            learning_rate /= (self.t_ + 1) ** self.power_t
        return SimpleNamespace(learning_rate=learning_rate)

    def _loss_grad_lbfgs(self, packed_weights, X, y, *_):
        """Return the cost and its gradient, with the weights in scikit-learn's order."""
        sizes = self._parameters.sizes
        indices = Parameters(sizes, (), np.arange(len(packed_weights))[None])
        order = np.concatenate([array.ravel() for array in indices.coefs + indices.intercepts])
        objective = replace(self._create_objective(self._parameters, float), l2=self.alpha / len(X))
        costs, gradients = objective.compute_costs_and_gradients(
            packed_weights[None, order.argsort()], objective.prepare_dataset(X, y)
        )
        return costs[0], gradients[0, order]


neural_network.MLPClassifier = MLPClassifier
neural_network.MLPRegressor = glassnet.MLPRegressor
