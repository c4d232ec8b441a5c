"""`coefs_`, `intercepts_` and any other parameters, as views of the engine's flat weight vector."""

from collections.abc import Sequence
from itertools import chain, pairwise
from operator import is_
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from glassnet.errors import InputError
from glassnet.nn.architecture import Architecture, check_architecture, check_weight_count
from glassnet.nn.initialization import initialize_constants
from glassnet.nn.layers import LayerOptions
from glassnet.utils.typing import Array
from glassnet.utils.validation import assign_checked


class Parameters:
    """A flat weight vector, with views of it in scikit-learn's shapes.

    Writing into a view changes the weights. Replacing one does not, which `has_views` detects.

    sizes: the sizes of all layers, from the inputs to the outputs.
    layer_options: one per layer; empty for no optional parts.
    weights: (1, M).
    coefs: for each layer, (inputs, neurons).
    intercepts: for each layer, (neurons,).
    attributes: any other parameters by attribute name, such as `gains_`: (neurons,) for each layer
        that has them.
    """

    def __init__(
        self, sizes: tuple[int, ...], layer_options: tuple[LayerOptions, ...], weights: Array
    ) -> None:
        architecture = Architecture(sizes, (), layer_options=layer_options)
        self.sizes = sizes
        self.layer_options = architecture.layer_options
        self.weights = weights
        matrices = architecture.get_linear_matrices(weights[0])
        self.coefs = [matrix[:, 1:].T for matrix in matrices]
        self.intercepts = [matrix[:, 0] for matrix in matrices]
        self.attributes: dict[str, list[Array]] = {}
        for _, _, *other_parameters in architecture.stages.parameters:
            for parameter in other_parameters:
                view = architecture.get_parameter(weights[0], parameter)[:, 0]
                self.attributes.setdefault(f"{parameter.name}_", []).append(view)
        self._views = [*self.coefs, *self.intercepts, *chain(*self.attributes.values())]

    @classmethod
    def allocate(
        cls, sizes: tuple[int, ...], layer_options: tuple[LayerOptions, ...], dtype: DTypeLike
    ) -> Self:
        """Return parameters whose coefs are uninitialized; the others have their initial values."""
        architecture = Architecture(sizes, (), layer_options=layer_options)
        check_architecture(architecture)  # the user may have replaced arrays with smaller ones
        weights = np.empty((1, check_weight_count(architecture.weight_count)), dtype)
        initialize_constants(architecture, weights)
        return cls(sizes, layer_options, weights)

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Validate and copy the fitted attributes of an estimator, glassnet's or scikit-learn's."""
        layer_options = vars(estimator).get("_layer_options", ())
        parameters = cls.from_arrays(estimator.coefs_, estimator.intercepts_, layer_options)
        for name, views in parameters.attributes.items():
            arrays = getattr(estimator, name)
            if len(arrays) != len(views):
                raise InputError(f"{name} must hold {len(views)} array(s); got {len(arrays)}")
            for index, (view, array) in enumerate(zip(views, arrays, strict=True)):
                assign_checked(f"{name}[{index}]", view, array)
        return parameters

    @classmethod
    def from_arrays(
        cls,
        coefs: Sequence[Any],
        intercepts: Sequence[Any],
        layer_options: tuple[LayerOptions, ...],
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Validate and copy the arrays. By default the precision is that of `coefs[0]`."""
        shapes = [np.shape(matrix) for matrix in coefs]
        if not shapes or len(intercepts) != len(shapes) or any(len(shape) != 2 for shape in shapes):
            raise InputError(
                "coefs and intercepts must hold a matrix and a vector for each layer; "
                f"got coefs of shapes {shapes} and {len(intercepts)} intercept(s)"
            )
        sizes = (shapes[0][0], *(shape[1] for shape in shapes))
        if dtype is None:
            dtype = np.float32 if np.asarray(coefs[0]).dtype.type is np.float32 else np.float64
        if not any(map(any, layer_options)):
            layer_options = ()
        elif len(layer_options) != len(shapes):
            raise InputError(f"coefs must hold {len(layer_options)} matrices; got {len(shapes)}")
        parameters = cls.allocate(sizes, layer_options, dtype)
        for layer in range(len(shapes)):
            assign_checked(f"coefs[{layer}]", parameters.coefs[layer], coefs[layer])
            assign_checked(f"intercepts[{layer}]", parameters.intercepts[layer], intercepts[layer])
        return parameters

    @classmethod
    def draw_glorot_uniform(
        cls, architecture: Architecture, rng: np.random.RandomState, dtype: DTypeLike
    ) -> Self:
        """Return the same initial weights as scikit-learn draws from `rng`."""
        parameters = cls.allocate(architecture.sizes, architecture.layer_options, dtype)
        hidden_activations = architecture.activations[:-1]
        for layer, (fan_in, fan_out) in enumerate(pairwise(architecture.sizes)):
            factor = 6
            if hidden_activations:
                # As in scikit-learn, the output layer is scaled like the last hidden layer.
                activation = hidden_activations[min(layer, len(hidden_activations) - 1)]
                factor = 2 if activation == "sigmoid" else 6
            bound = np.sqrt(factor / (fan_in + fan_out))
            parameters.coefs[layer][:] = rng.uniform(-bound, bound, (fan_in, fan_out))
            parameters.intercepts[layer][:] = rng.uniform(-bound, bound, fan_out)
        return parameters

    def has_views(self, estimator: Any) -> bool:
        """Return whether the estimator's attributes hold exactly these views, by identity."""
        arrays = [*estimator.coefs_, *estimator.intercepts_]
        for name in self.attributes:
            arrays += getattr(estimator, name)
        return len(arrays) == len(self._views) and all(map(is_, arrays, self._views))
