"""A sweep's figure: accuracy on each test set against the first numeric axis that varies."""

import statistics
from collections import defaultdict
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rca_fab_bench.reports.figures import COLORS, GREY, new_figure
from rca_fab_bench.reports.sweep.table import Average, axis_name, points, tests_in, uncertainty, value_text
from rca_fab_bench.reports.text_table import printable

MOST_LINES = 14
MOST_TICKS = 8

_X_PREFERENCE = ("clients", "target_epsilon", "alpha")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>"


def plot(frame: pd.DataFrame) -> Figure:
    """A line for each setting of the other axes. Where no number varies, a dot for each setting."""
    found, tests = points(frame), tests_in(frame)
    x_axis, first = _x_axis(found), next(iter(tests))
    lines: dict[tuple[tuple[str, Any], ...], list[Average]] = defaultdict(list)
    for point in found:
        lines[tuple((k, v) for k, v in point.setting.items() if k != x_axis and v is not None)].append(point)
    ranked = sorted(lines, key=lambda key: -statistics.fmean(p.accuracy(first) for p in lines[key]))
    best = set(ranked[:MOST_LINES])
    shown = [key for key in lines if key in best]

    figure, panels = new_figure(len(tests), width=10, height=4.4)
    styles = _styles(shown)
    for panel, (test, about) in zip(panels, tests.items(), strict=True):
        for place, (key, style) in enumerate(zip(shown, styles, strict=True)):
            _draw(panel, lines[key], test, x_axis, place, style)
        for classes in set(frame["classes"]):
            panel.axhline(100 / classes, color=GREY, linewidth=0.8, zorder=0)
        panel.set(title=about.title, ylim=(0, 100))
        if x_axis:
            _label_x(panel, x_axis, sorted({point.setting[x_axis] for point in found} - {None}))
        else:
            panel.set(xticks=[], xlim=(-1, len(shown)))
    panels[0].set_ylabel("Accuracy (%)")
    handles = [Line2D([], [], **style) for style in styles]
    legend = figure.legend(
        handles,
        [_name(key) + _unit(lines[key]) for key in shown],
        loc="outside right center",
        frameon=False,
        handlelength=3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    left_out = (
        f" The best {len(shown)} of {len(lines):,} settings are shown." if len(lines) > len(shown) else ""
    )
    note = f"Mean accuracy {uncertainty(found)}. The grey line is chance.{left_out}"
    figure.supxlabel(note, fontsize=9, color=GREY)
    return figure


def _x_axis(found: list[Average]) -> str | None:
    axes = found[0].setting
    for axis in [*(axis for axis in _X_PREFERENCE if axis in axes), *axes]:
        values = {point.setting[axis] for point in found} - {None}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            return axis
    return None


def _styles(keys: list[tuple[tuple[str, Any], ...]]) -> list[dict[str, Any]]:
    """Dashes tell methods apart and colours the other settings, as long as there are enough of both."""
    methods = list(dict.fromkeys(key[0] for key in keys))
    others = list(dict.fromkeys(key[1:] for key in keys))
    if 1 < len(others) <= len(COLORS) and len(methods) <= len(_DASHES):
        looks = [(others.index(key[1:]), methods.index(key[0])) for key in keys]
    else:
        looks = [(place % len(COLORS), place // len(COLORS)) for place in range(len(keys))]
    return [
        {"color": COLORS[color], "linestyle": _DASHES[dash], "marker": _MARKERS[dash], "markersize": 4}
        for color, dash in looks
    ]


def _draw(
    panel: Axes, line: list[Average], test: str, x_axis: str | None, place: int, style: dict[str, Any]
) -> None:
    marks = []
    for point in line:
        x, accuracy = point.setting[x_axis] if x_axis else place, point.accuracy(test)
        low, high = point.interval(test) or (accuracy, accuracy)
        if x is None:  # The method does not take the axis, so its score holds all along it.
            panel.axhline(100 * accuracy, color=style["color"], linestyle=style["linestyle"])
            panel.axhspan(100 * low, 100 * high, color=style["color"], alpha=0.12, linewidth=0)
        else:
            marks.append((x, 100 * accuracy, 100 * low, 100 * high))
    if marks:
        xs, ys, lows, highs = zip(*sorted(marks), strict=True)
        panel.plot(xs, ys, markevery=max(1, len(xs) // 20), **style)
        if len(xs) > 1:
            panel.fill_between(xs, lows, highs, color=style["color"], alpha=0.12, linewidth=0)
        else:
            panel.vlines(xs, lows, highs, color=style["color"])


def _label_x(panel: Axes, axis: str, values: list[float]) -> None:
    if values[0] > 0 and values[-1] / values[0] >= 8:
        panel.set_xscale("log")
    if len(values) <= MOST_TICKS:
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.minorticks_off()
    panel.set_xlabel(axis_name(axis), parse_math=False)


def _name(key: tuple[tuple[str, Any], ...]) -> str:
    (_, method), *others = key
    name = printable(", ".join([method, *(f"{axis_name(k)} = {value_text(v)}" for k, v in others)]))
    return name if len(name) <= 60 else f"{name[:29]}…{name[-30:]}"


def _unit(line: list[Average]) -> str:
    """The weaker unit is named, as its line would otherwise pass for a client-level one of the same ε."""
    by_record = any(row["privacy_unit"] == "record" for point in line for row in point.rows)
    return " (record-level)" if by_record else ""
