"""The commands that a page can send. Each succeeds whole or changes nothing, and can be undone."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from glassnet.errors import DivergenceError
from glassnet.lab import opening
from glassnet.lab.session import Session
from glassnet.utils.validation import check_choice

MAX_UNDO_STEPS = 30

type Command = Callable[..., str | None]  # takes a session; may return a message for the user

_COMMANDS: dict[str, Command] = {
    command.__name__: command
    for command in (
        Session.train_epochs,
        Session.train_one_epoch,
        Session.set_weight,
        Session.apply_row_update,
        Session.reset_run,
        Session.seek_timeline,
        Session.pin_run,
        Session.remove_pin,
        Session.add_points,
        Session.clear_points,
        Session.find_minima,
        Session.load_minimum,
        Session.start_experiment_step,
        opening.update_settings,
        opening.open_link,
        opening.close_model,
        opening.close_table,
    )
}
# These become an undo step only if they discard something, such as the oldest pin.
_NON_EDITING_COMMANDS = (
    Session.train_epochs,
    Session.train_one_epoch,
    Session.seek_timeline,
    Session.find_minima,
)


@dataclass
class CommandExecutor:
    """A session, with the earlier sessions that undo and redo return to.

    A new command keeps `redo_stack`, so that a run which was left by an undo is not lost either.

    discard_notice: what the latest undo step discarded, or "".
    """

    session: Session
    undo_stack: tuple[Session, ...] = ()
    redo_stack: tuple[Session, ...] = ()
    discard_notice: str = field(default="", init=False)
    _is_gesture_recorded: bool = field(default=False, init=False)

    def create_copy(self) -> "CommandExecutor":
        """Return an independent executor. The sessions on the stacks are never mutated."""
        return replace(self, session=self.session.create_copy())

    def execute_named_command(
        self, name: str, arguments: dict[str, Any], continues_gesture: bool = False
    ) -> str:
        """Execute "undo", "redo" or the command `name`, and return its message or "".

        continues_gesture: merge into the previous undo step, as while a slider is dragged.
        """
        check_choice("command", name, ("undo", "redo", *_COMMANDS))
        if name == "undo":
            self.undo_stack, self.redo_stack = self._restore_session(
                self.undo_stack, self.redo_stack
            )
        elif name == "redo":
            self.redo_stack, self.undo_stack = self._restore_session(
                self.redo_stack, self.undo_stack
            )
        else:
            return self.execute_command(_COMMANDS[name], arguments, continues_gesture)
        return ""

    def execute_command(
        self, command: Command, arguments: dict[str, Any], continues_gesture: bool = False
    ) -> str:
        """Call `command` on the session with `arguments`, and return its message or ""."""
        previous = self.session.create_copy()
        is_editing_command = command not in _NON_EDITING_COMMANDS
        if is_editing_command and not continues_gesture:
            self._is_gesture_recorded = False
        try:
            message = command(self.session, **arguments)
        except DivergenceError:
            raise  # the run keeps its last finite weights, and records the epoch
        except Exception:
            self.session = previous
            raise
        notice = _describe_discarded(previous, self.session)
        if continues_gesture and self._is_gesture_recorded:
            self.discard_notice = self.discard_notice or notice
        elif notice or (is_editing_command and _is_changed(previous, self.session)):
            self.undo_stack = _push_session(self.undo_stack, previous)
            self.discard_notice = notice
            self._is_gesture_recorded = True
        return message or ""

    def _restore_session(
        self, source: tuple[Session, ...], destination: tuple[Session, ...]
    ) -> tuple[tuple[Session, ...], tuple[Session, ...]]:
        """Pop the session from `source`, push the current one on `destination`; return both."""
        if not source:
            return source, destination
        destination = _push_session(destination, self.session.create_copy())
        self.session = source[-1].create_copy()
        self.discard_notice = ""
        return source[:-1], destination


def _push_session(stack: tuple[Session, ...], session: Session) -> tuple[Session, ...]:
    """Append `session`. A full stack evicts from its older half, and a trained run only last."""
    if len(stack) == MAX_UNDO_STEPS:
        evicted = min(range(MAX_UNDO_STEPS // 2), key=lambda index: stack[index].run.has_trained)
        stack = stack[:evicted] + stack[evicted + 1 :]
    return (*stack, session)


def _is_changed(before: Session, after: Session) -> bool:
    """Return False for a command without effect, such as the link of a reloaded page."""
    return (
        before.settings != after.settings
        or before.run.timeline is not after.run.timeline
        or before.pins is not after.pins
        or before.drawn_points != after.drawn_points
        or before.table is not after.table
        or before.saved_model is not after.saved_model
    )


def _describe_discarded(before: Session, after: Session) -> str:
    """Return a sentence on the most valuable thing that `before` has and `after` lacks, or ""."""
    kept_networks = {id(pin.last_snapshot.network) for pin in after.pins}
    last_snapshot = before.run.timeline[-1]
    is_kept = after.run.id is before.run.id or id(last_snapshot.network) in kept_networks
    if before.run.has_trained and not is_kept:
        if after.run.current.epoch:
            return "The timeline was cleared."
        return f"Replaced the run at epoch {last_snapshot.epoch:,}."
    if any(id(pin.last_snapshot.network) not in kept_networks for pin in before.pins):
        return "A pinned run was removed."
    if len(after.drawn_points) < len(before.drawn_points):
        return "The drawing was cleared."
    return ""
