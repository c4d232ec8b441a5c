"""The interface between `fit_table` and the three ways to train."""

from abc import ABC, abstractmethod

from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.config import FitConfig
from glassnet.tabular.model import TableModel
from glassnet.tabular.source import TableSource
from glassnet.utils.typing import Array


class FitStrategy(ABC):
    """`fit_holdout_model` is called first, unless no rows are held out; then `fit_final_model`."""

    out_of_fold: OutOfFoldPredictions  # is set by the time that `fit_final_model` returns

    def __init__(self, source: TableSource, config: FitConfig) -> None:
        self.source = source
        self.config = config
        self.warnings: list[str] = []
        self.trained_row_count = source.count_rows()  # of the final model

    @abstractmethod
    def fit_holdout_model(self, holdout_rows: Array) -> TableModel:
        """Return a model that takes nothing from the row indices `holdout_rows`.

        That includes statistics, weights and stopping points.
        """

    @abstractmethod
    def fit_final_model(self) -> TableModel:
        """Return the model to be saved, which may use all rows."""

    def remove_checkpoints(self) -> None:  # noqa: B027
        """Delete the files from which an interrupted fit would resume."""
