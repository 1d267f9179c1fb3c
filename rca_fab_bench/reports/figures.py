"""Static figures in one style. Matplotlib is used without pyplot, so no display or global state is involved."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"


def new_figure(panels: int = 1, width: float = 6.4, height: float = 4.0) -> tuple[Figure, list[Axes]]:
    """A figure of `panels` side by side, sharing their y axis. The size is in inches."""
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="#e4e4e4")
        panel.set_axisbelow(True)
    return figure, axes


def png(figure: Figure) -> bytes:
    """A PNG that has the same bytes for the same figure."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return image.getvalue()
