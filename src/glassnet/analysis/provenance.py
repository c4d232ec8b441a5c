"""Which model and which rows a score or a chart describes."""

from dataclasses import dataclass

from glassnet.tabular.recognition import Seen

_KNOWN_STATEMENTS = {
    "all": "{} was trained on these rows.",
    "none": "{} was not trained on these rows.",
    "some": "{} was trained on some of these rows.",
    "unknown": "Whether the model was trained on these rows is unknown.",
}


@dataclass(frozen=True)
class Provenance:
    """The origin of a result. `str` gives it as two sentences.

    model: a noun phrase that identifies the model, such as "the holdout model".
    rows: a noun phrase that identifies the rows, such as "sales.csv".
    seen: how many of these rows the model was trained on.
    seen_fraction: the estimated fraction of such rows, if `seen` comes from recognizing them.
    is_member: whether `model` is one network of an ensemble. `seen` is then of the ensemble,
        since each of its networks left out a fold.
    """

    model: str = "the model"
    rows: str = "the data given"
    seen: Seen = "unknown"
    seen_fraction: float | None = None
    is_member: bool = False

    def format_seen(self) -> str:
        """Return a sentence on whether the model was trained on the rows."""
        if self.seen_fraction is None or self.seen == "unknown":
            return _KNOWN_STATEMENTS[self.seen].format("The ensemble" if self.is_member else "It")
        if self.seen == "none":
            return "These rows do not match the model's training rows."
        if self.seen == "all":
            return "These rows match the model's training rows."
        fraction = min(max(self.seen_fraction, 0.01), 0.99)
        return f"About {fraction:.0%} of these rows match the model's training rows."

    def format_caveat(self) -> str:
        """Return a sentence on what `seen` means for scores, or "" if they are unbiased."""
        if self.seen == "unknown":
            return "If it was, these scores may be optimistic."
        return "" if self.seen == "none" else "These scores may therefore be optimistic."

    def __str__(self) -> str:
        return f"Computed with {self.model}, on {self.rows}. {self.format_seen()}"
