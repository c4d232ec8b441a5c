"""Many networks of one architecture, trained and evaluated together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from glassnet.nn.architecture import check_weight_count
from glassnet.nn.initialization import initialize_layers
from glassnet.training.history import History
from glassnet.training.network import Network
from glassnet.training.trainable import Trainable
from glassnet.utils.typing import Array
from glassnet.utils.validation import assign_checked, check_integer, check_range, check_seeds


class Population(Trainable):
    """P networks that are built like `network`, and trained together.

    A member that diverges stops at its last finite weights; see `History.diverged_epoch`.
    `len(population)` is P, and M is the number of weights in one network.

    network: provides the layers, the cost, the dtype and the device. It is not changed.
    seeds: (P,); each member is initialized as `network` would be with that seed.
    weights: initial weights to use instead: (P, M), or (M,) for all members.
    l2: replaces the network's L2 penalty: a scalar, or one per member.
    snapshot_bytes: the memory that `history` may use for earlier weights, in bytes.
    """

    def __init__(
        self,
        network: Network,
        seeds: Sequence[int] | Array,
        *,
        weights: ArrayLike | None = None,
        l2: ArrayLike | None = None,
        snapshot_bytes: int = 0,
    ) -> None:
        seeds = check_seeds(seeds)
        objective = network.objective
        architecture = objective.architecture
        if l2 is not None:
            objective = replace(objective, l2=check_range("l2", l2, member_count=len(seeds)))
        check_weight_count(len(seeds) * architecture.weight_count)
        buffer = np.empty((len(seeds), architecture.weight_count), objective.dtype)
        history = History(len(seeds), check_integer("snapshot_bytes", snapshot_bytes, minimum=0))
        super().__init__(objective, buffer, seeds, history)
        self._layers = network.layers
        if weights is None:
            initialize_layers(architecture, buffer, seeds, [layer.init for layer in self._layers])
        else:
            self.weights = weights

    @property
    def weights(self) -> Array:
        """A writable view of (P, M); each row is ordered like `Network.weights`."""
        return self.member_weights

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        if np.ndim(values) == 1:
            values = np.tile(values, (len(self), 1))
        assign_checked("weights", self.weights, values)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, member: int) -> Network:
        """Return a `Network` with a copy of the weights of the member at index `member`."""
        objective = self.objective
        return Network(
            self._layers,
            **objective.loss.to_network_arguments(),
            reduction="sum" if objective.sums_loss else "mean",
            l1=objective.l1,
            l2=float(np.broadcast_to(objective.l2, len(self))[member]),
            weights=self.weights[member],
            seed=int(self.seeds[member]),
            dtype=objective.dtype,
            threads=objective.thread_count,
            device=objective.device,
            precision=objective.precision,
        )

    def __call__(self, x: ArrayLike) -> Array:
        """Return every member's outputs (P, rows, neurons) for `x` (rows, inputs)."""
        return self.objective.compute_outputs(self.weights, x)

    def loss(self, x: ArrayLike, y: ArrayLike, row_weights: ArrayLike | None = None) -> Array:
        """Return every member's cost (P,), including the penalties.

        x, y, row_weights: the data, as arrays shaped as for `train`.
        """
        return self._compute_costs(x, y, row_weights)

    def __repr__(self) -> str:
        return f"Population({len(self)} members of {list(self._layers)})"
