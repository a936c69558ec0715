"""Draws curves, as text for a terminal or as a picture."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caliban.errors import UsageError
from caliban.results import curves
from caliban.results.curves import Axis, Curve, MeanCurve, Numbers

_MAX_PICTURE_POINTS = 4000
_LEGEND_WIDTH = 48  # Characters. A longer label is wrapped.
_MARKS = "*+ox#@%="
_COLOURS = ("blue", "orange", "green", "red", "magenta", "cyan", "gray", "blue+")
_DASHES = ("-", "--", "-.", ":")  # Matplotlib has ten colours, and these tell more lines apart.
_PARENTS_LOOK = {"linewidth": 1, "alpha": 0.4}
# Larger values are drawn in units of a power of ten. Plotting libraries overflow near 1e308, and
# well before that their labels fill the chart.
_MAX_PLAIN_VALUE = 1e12
_TIME_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class Line(NamedTuple):
    label: str
    curve: Curve | MeanCurve


@dataclass(frozen=True)
class Chart:
    """One metric's lines."""

    title: str
    axis: Axis
    lines: Sequence[Line]
    log: bool
    step_name: str = "step"  # What the steps count, for the label of that axis.


@dataclass(frozen=True)
class _Drawable:
    """A line in the chart's units. `y` is NaN where there is a gap."""

    label: str
    x: Numbers
    y: Numbers
    band: tuple[Numbers, Numbers] | None
    own_start: float | None  # Before this, the points are those of the job's parent.


class _Prepared(NamedTuple):
    title: str
    x_label: str
    lines: list[_Drawable]


def as_text(chart: Chart, *, width: int, height: int, colour: bool) -> str:
    """Bands are left out, since they would hide the lines at this size."""
    import plotext

    prepared = _prepare(chart, max_points=4 * width, take_logarithms=chart.log)
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, height)
    plotext.title(prepared.title)
    if chart.axis is not Axis.STEP:
        plotext.xlabel(prepared.x_label)
    # Without colour, only their marks can tell several curves apart.
    use_lines = colour or len(prepared.lines) == 1
    legend = []
    for index, line in enumerate(prepared.lines):
        hue, mark = _COLOURS[index % len(_COLOURS)], _MARKS[index % len(_MARKS)]
        is_drawn = np.isfinite(line.y)
        if is_drawn.any():
            marker = "braille" if use_lines else mark
            x, y = line.x[is_drawn].tolist(), line.y[is_drawn].tolist()
            plotext.plot(x, y, marker=marker, color=hue)
        sample = plotext.colorize("--", hue) if use_lines else mark * 2
        legend.append(f"{sample} {textwrap.shorten(line.label, width - 3, placeholder=' ...')}")
    text = "\n".join([plotext.build().rstrip("\n"), *legend])
    if colour:
        return text
    return "\n".join(line.rstrip() for line in plotext.uncolorize(text).split("\n"))


def save_picture(path: Path, charts: Sequence[Chart]) -> None:
    """The charts stand one above another. The file's suffix chooses the format."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError(
            "Pictures need Matplotlib. Install Caliban with its extra `plot`."
        ) from None
    style: Any = {
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "pdf.fonttype": 42,  # Conferences refuse papers that have the default's Type 3 fonts.
    }
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(8, 3.6 * len(charts)), dpi=120, layout="constrained")
        for number, chart in enumerate(charts, start=1):
            _draw(figure.add_subplot(len(charts), 1, number), chart)
        figure.savefig(path)


def _draw(axes: Any, chart: Chart) -> None:
    # Matplotlib's own logarithmic axis overflows too, so huge values get ours.
    take_logarithms = chart.log and _largest(chart) > _MAX_PLAIN_VALUE
    prepared = _prepare(chart, _MAX_PICTURE_POINTS, take_logarithms)
    axes.set(xlabel=prepared.x_label, title=prepared.title)
    handles = []
    for index, line in enumerate(prepared.lines):
        look = {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % len(_DASHES)]}
        own = 0 if line.own_start is None else int(np.searchsorted(line.x, line.own_start))
        marker = "o" if len(line.x) - own == 1 else ""
        handles += axes.plot(line.x[own:], line.y[own:], marker=marker, linewidth=1.5, **look)
        if own:
            axes.plot(line.x[: own + 1], line.y[: own + 1], **_PARENTS_LOOK, **look)
        if line.band:
            axes.fill_between(line.x, *line.band, color=look["color"], alpha=0.18, linewidth=0)
    if chart.log and not take_logarithms:
        axes.set_yscale("log")
        # The usual labels are typeset as mathematics, which is switched off.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    if chart.axis is not Axis.TIME:
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.grid(alpha=0.25)
    labels = [textwrap.fill(line.label, _LEGEND_WIDTH, max_lines=4) for line in prepared.lines]
    if any(line.own_start and line.own_start > line.x[0] for line in prepared.lines):
        handles += axes.plot([], [], color="gray", **_PARENTS_LOOK)
        labels.append("faint: the job's parent")
    place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    axes.legend(handles, labels, frameon=False, fontsize="small", **place)


def _prepare(chart: Chart, max_points: int, take_logarithms: bool) -> _Prepared:
    """Thin the curves, make gaps of the points that cannot be drawn, and scale the rest."""
    title, y_unit = chart.title, 1.0
    if take_logarithms:
        title += " (log10)"
    elif _largest(chart) > _MAX_PLAIN_VALUE:
        y_unit = 10.0 ** math.floor(math.log10(_largest(chart)))
        title += f" (in units of {y_unit:.0e})"
    x_label, x_unit = _x_unit(chart)

    def scaled(y: Numbers) -> Numbers:
        can_be_drawn = np.isfinite(y) & (y > 0) if chart.log else np.isfinite(y)
        y = np.where(can_be_drawn, y, math.nan)
        return np.log10(y) if take_logarithms else y / y_unit

    lines = []
    for label, whole in chart.lines:
        curve = whole.at(curves.thin(whole, max_points))
        line = _Drawable(label, curve.x / x_unit, scaled(curve.y), band=None, own_start=None)
        if isinstance(curve, MeanCurve):
            with np.errstate(all="ignore"):
                band = (scaled(curve.y - curve.std), scaled(curve.y + curve.std))
            line = replace(line, band=band)
        elif curve.own_start is not None:
            line = replace(line, own_start=curve.own_start / x_unit)
        lines.append(line)
    return _Prepared(title, x_label, lines)


def _x_unit(chart: Chart) -> tuple[str, float]:
    """The axis's label, and what to divide its values by."""
    if chart.axis is not Axis.TIME:
        return (chart.step_name if chart.axis is Axis.STEP else chart.axis.value), 1
    longest = max(line.curve.x.max(initial=0) for line in chart.lines)
    return next((unit for unit in _TIME_UNITS if longest >= 3 * unit[1]), _TIME_UNITS[-1])


def _largest(chart: Chart) -> float:
    values = np.concatenate([line.curve.y for line in chart.lines])
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
