"""The server-side state of open browser tabs, and of closed ones that may reconnect."""

import json
import secrets
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassnet.errors import DivergenceError, InputError
from glassnet.lab import opening
from glassnet.lab.commands import CommandExecutor
from glassnet.lab.encoding import encode_json
from glassnet.lab.experiments import EXPERIMENTS
from glassnet.lab.frames import FrameBuilder, Message, ViewState
from glassnet.lab.presets import create_thumbnails
from glassnet.lab.reading import replace_option_names
from glassnet.lab.session import Session
from glassnet.lab.settings import MAX_HIDDEN_LAYERS, MAX_LAYER_SIZE, TABLE_FIELDS
from glassnet.lab.uploads import MAX_UPLOAD_BYTES, UploadedFile
from glassnet.nn.activations import ACTIVATIONS

MAX_OPEN_TABS = 16

_MAX_CLOSED_TABS = 4


def describe_error(outcome: str, error: Exception) -> Message:
    """Return the page's message for `error`. `outcome` is a clause on what happened instead."""
    return Message(f"{outcome}: {replace_option_names(str(error))}.", is_error=True)


class Tab:
    """One WebSocket connection and its session. A lock serializes access to the session."""

    def __init__(self, executor: CommandExecutor, *, is_resumed: bool, message: str = "") -> None:
        """Create a tab whose first frame shows `message`.

        is_resumed: whether `executor` is that of the page's previous connection.
        """
        self.id = secrets.token_urlsafe()
        self._executor = executor
        self._is_resumed = is_resumed
        self._frame_builder = FrameBuilder()
        self._lock = threading.Lock()
        self._pending_message = message

    def create_handshake(self) -> str:
        """Return the first message of the connection, as JSON."""
        experiments = {
            name: {**experiment._asdict(), "steps": [step._asdict() for step in experiment.steps]}
            for name, experiment in EXPERIMENTS.items()
        }
        handshake = {
            "tab_id": self.id,
            "is_resumed": self._is_resumed,
            "activations": list(ACTIVATIONS),
            "table_fields": TABLE_FIELDS,
            "thumbnails": create_thumbnails(),
            "experiments": experiments,
            "limits": {
                "max_hidden_layers": MAX_HIDDEN_LAYERS,
                "max_layer_size": MAX_LAYER_SIZE,
                "max_upload_bytes": MAX_UPLOAD_BYTES,
            },
        }
        return encode_json(handshake)

    def handle_request(self, request_json: str) -> str:
        """Execute a request's commands, and return the resulting frame as JSON.

        request_json: {"commands": [...], "view": fields of `ViewState`}. A command is the list of
            the arguments of `CommandExecutor.execute_named_command`.
        """
        with self._lock, np.errstate(all="ignore"):
            request = json.loads(request_json)
            messages = [Message(self._pending_message)]
            self._pending_message = ""
            messages += [self._execute_command(*command) for command in request["commands"]]
            return self._frame_builder.build_frame(
                self._executor,
                ViewState(**request["view"]),
                [message for message in messages if message.text],
            )

    def open_files(self, files: list[UploadedFile], reading: Mapping[str, Any]) -> Message:
        """Execute `opening.open_files` as a command, and return its message."""
        with self._lock, np.errstate(all="ignore"):
            arguments = {"files": files, "reading": reading}
            try:
                return Message(self._executor.execute_command(opening.open_files, arguments))
            except InputError as error:
                return describe_error("Nothing was opened", error)

    def copy_executor(self) -> CommandExecutor:
        """Return an independent copy of the session and its undo history."""
        with self._lock:
            return self._executor.create_copy()

    def _execute_command(self, *command: Any) -> Message:
        try:
            return Message(self._executor.execute_named_command(*command))
        except (InputError, IndexError) as error:
            return describe_error("Nothing was changed", error)
        except DivergenceError:
            return Message(
                f"Training diverged in epoch {self._executor.session.run.diverged_epoch:,}: the "
                "values overflowed. Lower the learning rate, L1 or L2, and press Reset.",
                is_error=True,
            )


class TabRegistry:
    """The tabs by ID. The most recently closed ones are kept, so that a reload resumes its run."""

    def __init__(self, files: list[UploadedFile], reading: Mapping[str, Any]) -> None:
        """Open `files`, with the `reading` settings, in the session that new tabs start from."""
        self._initial_session = Session()
        self._initial_message = ""
        if files:
            self._initial_message = opening.open_files(self._initial_session, files, reading)
        # Compile the engine's kernels before the first page connects.
        Session().train_epochs(1)
        self._open_tabs: dict[str, Tab] = {}
        self._closed_tabs: dict[str, Tab] = {}

    def open_tab(self, previous_id: str) -> Tab:
        """Register a new tab, with a copy of the session of tab `previous_id` if that exists.

        A reloaded page sends the ID of a closed tab, and a duplicated page that of an open one.
        """
        if len(self._open_tabs) >= MAX_OPEN_TABS:
            raise InputError(f"The lab serves up to {MAX_OPEN_TABS} tabs; close one.")
        previous_tab = self._open_tabs.get(previous_id) or self._closed_tabs.pop(previous_id, None)
        if previous_tab:
            tab = Tab(previous_tab.copy_executor(), is_resumed=True)
        else:
            executor = CommandExecutor(self._initial_session.create_copy())
            tab = Tab(executor, is_resumed=False, message=self._initial_message)
        self._open_tabs[tab.id] = tab
        return tab

    def close_tab(self, tab: Tab) -> None:
        """Move `tab` to the closed tabs, and evict the oldest of those."""
        self._closed_tabs[tab.id] = tab
        del self._open_tabs[tab.id]
        for tab_id in list(self._closed_tabs)[:-_MAX_CLOSED_TABS]:
            self._closed_tabs.pop(tab_id, None)

    def get_tab(self, tab_id: str) -> Tab:
        """Return the open tab with `tab_id`; raise InputError if there is none."""
        if tab_id not in self._open_tabs:
            raise InputError("this tab is not connected; reload the page")
        return self._open_tabs[tab_id]
