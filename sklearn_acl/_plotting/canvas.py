"""What the displays need from matplotlib."""

from typing import TYPE_CHECKING, Any

from .._evaluation.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib: pip install matplotlib."
        ) from error


def axes_or_new(ax: "Axes | None") -> Any:
    if ax is not None:
        return ax
    check_matplotlib()
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def literal(name: object) -> str:
    """Keep a name as it is: $ would start a formula, and a leading _ hide a label."""
    text = printable(str(name)).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def legend_label(name: str | None, kind: str) -> str:
    return kind.capitalize() if name is None else f"{literal(name)}, {kind}"
