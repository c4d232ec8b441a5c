"""A progress bar that is displayed only for long-running work."""

from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

_SHOW_AFTER_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class ProgressBar:
    """A transient progress bar on stderr, used as a context manager.

    label: the text before the bar.
    total: the value of `completed` at which the work is finished.
    enabled: if false, the bar is never displayed.
    """

    def __init__(self, label: str, total: float, enabled: bool = True) -> None:
        self.label = label
        self.total = total
        self._next_refresh_time = monotonic() + _SHOW_AFTER_SECONDS if enabled else float("inf")
        self._bar: Progress | None = None

    @property
    def is_refresh_due(self) -> bool:
        """Whether `update` would redraw the bar; lets a caller skip formatting a status."""
        return monotonic() >= self._next_refresh_time

    def update(self, completed: float, status: str = "") -> None:
        """Redraw the bar with `status` after the label, if a refresh is due."""
        if not self.is_refresh_due:
            return
        self._bar = self._bar or self._start_display()
        description = f"{self.label} {status}".strip()
        self._bar.update(
            self._bar.task_ids[0], completed=completed, description=description, refresh=True
        )
        self._next_refresh_time = monotonic() + _REFRESH_SECONDS

    def _start_display(self) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        bar = Progress(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_interactive or console.is_jupyter),
        )
        bar.add_task(self.label, total=self.total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar and not self._bar.disable:
            self._bar.stop()
