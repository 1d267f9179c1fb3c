"""Scatter and line charts as inline SVG. They need no script, and take their colours from the page's theme."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from rca_fab_bench.reports.page import render

WIDTH, HEIGHT = 360, 250
LEFT, RIGHT, TOP, BOTTOM = 42, 346, 10, 210

# Series differ in shape as well as colour. Each path is drawn around the origin.
MARKERS = (
    "M-3.4-3.4h6.8v6.8h-6.8z",
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "M0-4.8L4.6 3.4h-9.2z",
    "M0-5L5 0L0 5L-5 0z",
    "M0 4.8L4.6-3.4h-9.2z",
    "M-1.5-4.5h3v3h3v3h-3v3h-3v-3h-3v-3h3z",
)


class Point(NamedTuple):
    """A point with its tooltip, an optional error bar in y, and a key that scripts find in `data-key`."""

    x: float
    y: float
    title: str = ""
    interval: tuple[float, float] | None = None
    key: str = ""


class Series(NamedTuple):
    """Points in one of six styles, joined in the order given if `line` is set."""

    name: str
    points: Sequence[Point]
    style: int = 0
    line: bool = False


class Axis(NamedTuple):
    """An axis that fits the data, unless it has `limits`. A logarithmic one leaves out values of zero or less."""

    title: str
    format: Callable[[float], str] = "{:g}".format
    log: bool = False
    limits: tuple[float, float] | None = None

    def shows(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)


def percent_axis(title: str) -> Axis:
    """An axis for fractions, from 0 to 100%."""
    return Axis(f"{title} (%)", lambda value: f"{100 * value:g}", limits=(0, 1))


def chart(
    title: str,
    x: Axis,
    y: Axis,
    series: Sequence[Series],
    *,
    rules: Sequence[tuple[str, float]] = (),
    diagonal: bool = False,
    note: str = "",
) -> Markup:
    """A `<figure>` with its legend. `rules` are named horizontal lines, such as ("chance", 0.125)."""
    shown = [
        each._replace(points=[p for p in each.points if x.shows(p.x) and y.shows(p.y)]) for each in series
    ]
    points = [point for each in shown for point in each.points]
    heights = [value for point in points for value in (point.y, *(point.interval or ()))]
    heights += [value for _, value in rules]
    return Markup(
        render(
            "chart.html",
            title=title,
            note=note,
            x=_Scale(x, [point.x for point in points], LEFT, RIGHT),
            y=_Scale(y, list(filter(y.shows, heights)), BOTTOM, TOP),
            series=[each for each in shown if each.points],
            rules=rules,
            diagonal=diagonal,
            markers=MARKERS,
            size=(WIDTH, HEIGHT),
        )
    )


class _Scale:
    """An axis laid between two pixel positions, with round ticks."""

    def __init__(self, axis: Axis, values: Sequence[float], start: int, end: int) -> None:
        self.axis, self.start, self.end = axis, start, end
        low, high = map(self._linear, axis.limits or (min(values, default=1), max(values, default=1)))
        if low == high:
            low, high = low - 0.5, high + 0.5
        magnitude = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(m * magnitude for m in (1, 2, 5, 10) if 5.001 * m * magnitude >= high - low)
        step = max(step, 1) if axis.log else step
        if not axis.limits:
            low, high = math.floor(low / step) * step, math.ceil(high / step) * step
        self.low, self.high = low, high
        marks = [
            step * index for index in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        ]
        self.ticks = [10.0**mark if axis.log else mark for mark in marks]

    def _linear(self, value: float) -> float:
        return math.log10(max(value, 1e-300)) if self.axis.log else value

    def at(self, value: float) -> float:
        """The pixel position of a value, held within the plot."""
        share = (self._linear(value) - self.low) / (self.high - self.low)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)
