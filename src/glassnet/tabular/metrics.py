"""Scores of a model and of the constant baseline, accumulated over batches of rows."""

from typing import NamedTuple

import numpy as np

from glassnet.preprocessing.dataset import compute_rates
from glassnet.preprocessing.target import Target
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

_MAX_RANKED_ROWS = 1 << 20  # beyond them, the AUCs treat nearly equal log odds as equal
_LOG_ODDS_STEP = 1 / 1024


class Score(NamedTuple):
    """One metric, for the model and for the baseline that ignores the features."""

    name: str
    model: float
    baseline: float


class Scorer:
    """Accumulates scores in memory that does not grow with the row count.

    confusion_matrix: (classes + 1, classes), indexed by (truth, prediction): row counts, or sums of
        sample weights. The last row is of the classes that are unknown to the model.
    unknown_row_count: the number of rows of such a class.
    is_weighted: whether the scores are weighted by sample weights.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.row_count = 0
        self.is_weighted = False
        self.unknown_row_count = 0
        self._sums = _ClassSums(target) if target.classes else _RegressionSums(target)

    @property
    def confusion_matrix(self) -> Array:
        sums = self._sums.confusion if isinstance(self._sums, _ClassSums) else np.zeros((1, 0))
        return sums if self.is_weighted else sums.astype(np.int64)

    def add_batch(
        self,
        outputs: Array,
        y: Array,
        sample_weights: Array | None = None,
        exposures: Array | None = None,
    ) -> "Scorer":
        """Accumulate a batch of rows, and return self.

        outputs: probabilities (rows, classes), or predicted values (rows, outputs).
        y: true values (rows,) or (rows, targets), or class indices with -1 for an unknown class.
        sample_weights, exposures: (rows,). The exposures multiply only the baseline.
        """
        self.row_count += len(y)
        self.is_weighted |= sample_weights is not None
        weights = np.ones(len(y)) if sample_weights is None else sample_weights
        if isinstance(self._sums, _RegressionSums):
            self._sums.add_batch(outputs, y, weights, exposures)
        else:
            predictions = self.target.select_classes(outputs)
            self.unknown_row_count += int(np.count_nonzero(y < 0))
            self._sums.add_batch(outputs, predictions, y, weights)
        return self

    def compute_scores(self) -> list[Score]:
        """Return the scores of all batches. Those that are undefined, such as R², are omitted."""
        return self._sums.compute_scores()


class _RegressionSums:
    """Weighted sums over the rows. Each is (2, outputs): for the model, and for the baseline."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._total_weight = 0.0
        self._sums = np.zeros((4, 2, len(target.baseline_prediction)))
        # Of y - baseline_prediction and of its square, for the variance of y.
        self._moments = np.zeros((2, len(target.baseline_prediction)))

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model has scores too
    def add_batch(self, outputs: Array, y: Array, weights: Array, exposures: Array | None) -> None:
        constants = self._target.baseline_prediction
        baseline = constants if exposures is None else constants * exposures[:, None]
        predictions = np.stack(np.broadcast_arrays(outputs, baseline))
        y = compute_rates(y, None)
        errors = predictions - y
        losses = self._target.loss.compute_losses(predictions, y, exposures)
        self._total_weight += weights.sum()
        self._sums += [weights @ terms for terms in (losses, errors**2, abs(errors), errors >= 0)]
        self._moments += [weights @ (y - constants) ** power for power in (1, 2)]

    def compute_scores(self) -> list[Score]:
        target = self._target
        loss = target.loss
        losses, squared_errors, absolute_errors, coverage = self._sums / self._total_weight
        mean, mean_square = self._moments / self._total_weight
        scores = []
        for index, name in enumerate(target.output_names):
            pairs = {loss.score_name: loss.to_score(losses[:, index])}
            if loss.quantiles:
                pairs["fraction at or below"] = coverage[:, index]
            else:
                pairs["RMSE"] = np.sqrt(squared_errors[:, index])
                pairs["mean absolute error"] = absolute_errors[:, index]
                variance = mean_square[index] - mean[index] ** 2
                if variance > 1e-12 * mean_square[index]:  # and not a rounding error
                    pairs["R²"] = (1 - squared_errors[:, index] / variance).round(4)
            prefix = f"{truncate_text(name)}: " if len(target.output_names) > 1 else ""
            scores += [Score(prefix + metric, *pair) for metric, pair in pairs.items()]
        return scores


class _ClassSums:
    """Weighted sums over the rows. Class weights count only in the log loss, as in training."""

    def __init__(self, target: Target) -> None:
        self._target = target
        class_count = len(target.classes)
        self.confusion = np.zeros((class_count + 1, class_count))
        self._log_losses = np.zeros(class_count)  # by true class
        # Of two classes: arrays (3, rows) of log odds, and the weight of each class that has them.
        self._ranked: list[Array] = []

    def add_batch(self, outputs: Array, predictions: Array, y: Array, weights: Array) -> None:
        np.add.at(self.confusion, (y, predictions), weights)
        is_known = y >= 0
        outputs = outputs[is_known]
        weights = weights[is_known]
        y = y[is_known]
        likelihoods = np.maximum(outputs[np.arange(len(y)), y], 1e-15)
        np.add.at(self._log_losses, y, -weights * np.log(likelihoods))
        if len(self._target.classes) == 2:
            log_odds = np.diff(np.log(np.maximum(outputs, 1e-13)))[:, 0]  # within ±30
            self._ranked.append(np.array([log_odds, weights * (y == 0), weights * (y == 1)]))
            if sum(part.shape[1] for part in self._ranked) > _MAX_RANKED_ROWS:
                ranked = np.hstack(self._ranked)
                ranked[0] = np.round(ranked[0] / _LOG_ODDS_STEP) * _LOG_ODDS_STEP
                self._ranked = [_merge_ties(ranked)]

    def compute_scores(self) -> list[Score]:
        class_totals = self.confusion[:-1].sum(axis=1)
        correct = self.confusion.diagonal()
        majority_class = self._target.baseline_prediction.argmax()
        is_present = class_totals > 0
        recalls = correct[is_present] / class_totals[is_present]
        total = self.confusion.sum()
        scores = [
            Score("accuracy", correct.sum() / total, class_totals[majority_class] / total),
            Score(
                "balanced accuracy",
                model=recalls.mean() if is_present.any() else 0.0,
                baseline=is_present[majority_class] / max(is_present.sum(), 1),
            ),
        ]
        if is_present.any():
            scores.append(self._compute_log_loss(class_totals))
        if len(class_totals) == 2 and is_present.all():
            scores += self._compute_binary_scores(class_totals)
        return scores

    def _compute_log_loss(self, class_totals: Array) -> Score:
        class_weights = self._target.class_weights
        name = "log loss" if class_weights is None else "class-weighted log loss"
        if class_weights is None:
            class_weights = np.ones(len(class_totals))
        priors = class_weights * self._target.baseline_prediction
        baseline_losses = -class_totals * np.log(np.maximum(priors / priors.sum(), 1e-15))
        total = class_weights @ class_totals or 1
        model, baseline = np.array([self._log_losses, baseline_losses]) @ class_weights / total
        return Score(name, model, baseline)

    def _compute_binary_scores(self, class_totals: Array) -> list[Score]:
        index = self._target.positive_index
        # Both run from the highest probability of the positive class to the lowest.
        histograms = _merge_ties(np.hstack(self._ranked))[1:, :: -1 if index else 1]
        positives = histograms[index] / class_totals[index]
        negatives = histograms[1 - index] / class_totals[1 - index]
        # A positive and a negative with equal log odds count as half a concordant pair.
        roc_auc = negatives @ (positives.cumsum() - positives / 2)
        is_step = positives > 0
        precisions = histograms[index].cumsum()[is_step] / histograms.sum(axis=0).cumsum()[is_step]

        prevalence = class_totals[index] / class_totals.sum()
        true_positives = self.confusion[index, index]
        predicted_positives = self.confusion[:-1, index].sum()
        is_majority = float(self._target.baseline_prediction.argmax() == index)
        return [
            Score("ROC AUC", roc_auc, 0.5),
            Score("PR AUC", positives[is_step] @ precisions, prevalence),
            Score(
                "precision", true_positives / (predicted_positives or 1), is_majority * prevalence
            ),
            Score("recall", true_positives / class_totals[index], is_majority),
            Score(
                "F1",
                model=2 * true_positives / (predicted_positives + class_totals[index]),
                baseline=is_majority * 2 * prevalence / (1 + prevalence),
            ),
        ]


def _merge_ties(ranked: Array) -> Array:
    """Sort `ranked` (3, rows) by its first row, and sum the other two where that is equal."""
    log_odds, inverse = np.unique(ranked[0], return_inverse=True)
    return np.array([log_odds, *(np.bincount(inverse, weights) for weights in ranked[1:])])


def describe_scoring(target: Target, is_weighted: bool) -> str:
    """Return what a reader must know to interpret a model's scores; "" if there is nothing."""
    sentences = ["The scores are weighted."] if is_weighted else []
    if len(target.classes) == 2:
        label = truncate_text(target.classes[target.positive_index])
        threshold = 0.5 if target.threshold is None else target.threshold
        sentences.append(
            f"The positive class is {label}; it is predicted from a probability of {threshold:.3g}."
        )
    return " ".join(sentences)
