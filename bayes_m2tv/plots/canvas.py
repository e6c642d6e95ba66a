"""What the plots share: axes, colours, and users' names as plain text."""

from collections.abc import Hashable
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from bayes_m2tv.data.spelling import to_printable

BLUE, ORANGE, GREY, LIGHT_GREY = "#2166ac", "#d95f02", "#8a8f98", "#c5cbd3"
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options under which "$x$" is not mathematics."""
POINTS_PER_INCH = 72
_MAX_NAME_LENGTH = 32


def create_axes(ax: Axes | None, height: float = 3.8, width: float = 5.6) -> Axes:
    """The caller's axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    ax = Figure((width, height), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, fontsize="medium", **PLAIN_TEXT)


def add_legend(ax: Axes, location: str, **options: Any) -> None:
    legend = ax.legend(loc=location, fontsize="small", **options)  # type: ignore[call-overload]
    for text in (*legend.get_texts(), legend.get_title()):
        text.set(**PLAIN_TEXT)


def format_tick(value: float, _position: float | None = None) -> str:
    """With thousands separators, and no shared exponent."""
    return f"{value:z,.10g}"


def shorten_name(name: Hashable) -> str:
    """On one line and of bounded length. The middle is removed, since names often differ only at the end."""
    text, half = to_printable(name), _MAX_NAME_LENGTH // 2
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def join_names(index: Any) -> list[str]:
    """Each entry of a pandas index as a short text, with " | " between its levels."""
    return [" | ".join(map(shorten_name, entry if index.nlevels > 1 else [entry])) for entry in index]


def select_spaced_indices(count: int, max_count: int) -> np.ndarray:
    """At most `max_count` of the indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
