"""Early stopping, for all members and several epochs at a time."""

import numpy as np

from glassnet.utils.typing import Array


class EarlyStopping:
    """Stops a member after a number of consecutive epochs without improvement.

    An epoch improves if its score is below the member's best by more than `tolerance`; with
    `ties_improve`, also by exactly `tolerance`. Lower scores are better.
    """

    def __init__(
        self,
        member_count: int,
        max_epochs_without_improvement: int,
        tolerance: float,
        ties_improve: bool = False,
    ) -> None:
        self.max_epochs_without_improvement = max_epochs_without_improvement
        self.tolerance = tolerance
        self.ties_improve = ties_improve
        self.best_score = np.full(member_count, np.inf)
        self.best_epoch = np.zeros(member_count, np.int64)
        self.best_weights: Array | None = None
        self.epochs_without_improvement = np.zeros(member_count, np.int64)

    def count_remaining_epochs(self, members: Array) -> int:
        """Return how many more epochs all of `members` are certain to run."""
        longest_streak = int(self.epochs_without_improvement[members].max())
        return self.max_epochs_without_improvement - longest_streak

    def count_streaks(self, members: Array, scores: Array) -> Array:
        """Return `epochs_without_improvement` after each epoch of `scores` (epochs, members)."""
        earlier_scores = np.concatenate([self.best_score[None, members], scores[:-1]])
        best_before = np.fmin.accumulate(earlier_scores)
        epochs = np.arange(1, len(scores) + 1)[:, None]
        compare = np.less_equal if self.ties_improve else np.less
        with np.errstate(invalid="ignore"):  # inf - inf: an infinite tolerance, before any score
            improved = compare(scores, best_before - self.tolerance)
        improving_epochs = np.where(improved, epochs, -self.epochs_without_improvement[members])
        return np.asarray(epochs - np.maximum.accumulate(improving_epochs))

    def record_scores(
        self,
        members: Array,
        scores: Array,
        streaks: Array,
        first_epoch: int,
        weight_history: Array | None,
    ) -> None:
        """Update the best scores, and the best weights if `weight_history` is given.

        scores: (epochs, members), NaN after a member stopped.
        streaks: (members,), the new `epochs_without_improvement`.
        first_epoch: the number of epochs before those of `scores`.
        weight_history: (epochs, members, M).
        """
        self.epochs_without_improvement[members] = streaks
        lowest = np.fmin.reduce(scores)
        columns = np.flatnonzero(lowest < self.best_score[members])
        epochs = (scores == lowest).argmax(axis=0)[columns]
        improved_members = members[columns]
        self.best_score[improved_members] = lowest[columns]
        self.best_epoch[improved_members] = first_epoch + 1 + epochs
        if weight_history is not None:
            if self.best_weights is None:
                shape = (len(self.best_score), weight_history.shape[2])
                self.best_weights = np.empty(shape, weight_history.dtype)
            self.best_weights[improved_members] = weight_history[epochs, columns]
