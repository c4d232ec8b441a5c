"""The strategy that tunes: it searches without the holdout rows, and refits with them."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from glassnet.tabular.checkpoints import SCREENING_TRIAL
from glassnet.tabular.config import FitConfig
from glassnet.tabular.model import TableModel
from glassnet.tabular.smooth import is_nearly_noise_free
from glassnet.tabular.source import TableSource
from glassnet.tabular.strategy import FitStrategy
from glassnet.tabular.tuner import Tuner
from glassnet.utils.typing import Array


class TunedStrategy(FitStrategy):
    """`run_search` calls `Tuner.search`, with whatever display the front end needs."""

    def __init__(
        self,
        source: TableSource,
        config: FitConfig,
        on_resume: Callable[[str], None],
        run_search: Callable[[Tuner], None],
    ) -> None:
        super().__init__(source, config)
        self._start_time = monotonic()
        self._on_resume = on_resume
        self._run_search = run_search
        self._tuner: Tuner | None = None

    def fit_holdout_model(self, holdout_rows: Array) -> TableModel:
        tuner = self._tuner = Tuner(self.source.table, holdout_rows, self.config, self._start_time)
        if tuner.trial_log.results:
            self._on_resume(f"Resuming after {len(tuner.trial_log.results):,} completed trials.")
        self._run_search(tuner)
        if not tuner.trial_log.get_results(SCREENING_TRIAL):
            self.warnings.append(
                "The time ran out before any new configuration was tried; allow more time, or "
                "train without tuning."
            )
        self.out_of_fold = tuner.blend_out_of_fold()
        model = tuner.create_blend()
        if is_nearly_noise_free(model, self.out_of_fold, self.source.table):
            self.warnings.append(
                "The target is nearly noise-free, and tuning does not try Levenberg-Marquardt. "
                "Training without tuning does, and may reach a far lower error."
            )
        return model

    def fit_final_model(self) -> TableModel:
        if self._tuner is None:  # no rows were held out, so the search can use them all
            return self.fit_holdout_model(np.empty(0, int))
        return self._tuner.refit_blend()

    def remove_checkpoints(self) -> None:
        if self._tuner:
            self._tuner.trial_log.remove_files()
