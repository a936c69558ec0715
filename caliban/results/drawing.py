"""Curves as text for a terminal, or as a picture."""

import math
from collections.abc import Mapping
from pathlib import Path

from caliban.errors import UsageError
from caliban.metrics.points import Points

Curves = Mapping[str, Points]  # By label.
_PICTURE_POINTS = 4000
_MARKS = "*+ox#@%="
_COLOURS = ("blue", "orange", "green", "red", "magenta", "cyan", "gray", "blue+")


def as_text(metric: str, curves: Curves, width: int, height: int, colour: bool, log: bool) -> str:
    import plotext

    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, height)
    plotext.title(metric + " (log10)" * log)
    legend = []
    for number, (label, points) in enumerate(curves.items()):
        steps, values = _drawable(points.thinned(4 * width), log)
        hue, mark = _COLOURS[number % len(_COLOURS)], _MARKS[number % len(_MARKS)]
        # Without colour, only their marks can tell several curves apart.
        marker = "braille" if colour or len(curves) == 1 else mark
        if values:
            plotext.plot(
                steps, list(map(math.log10, values)) if log else values, marker=marker, color=hue
            )
        legend.append(f"{plotext.colorize('--', hue) if marker == 'braille' else mark * 2} {label}")
    text = "\n".join([plotext.build().rstrip("\n"), *legend])
    return text if colour else "\n".join(map(str.rstrip, plotext.uncolorize(text).split("\n")))


def save_picture(path: Path, panels: Mapping[str, Curves], log: bool) -> None:
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError(
            "Pictures need Matplotlib. Install Caliban with its extra `plot`."
        ) from None
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = Figure(figsize=(8, 3.6 * len(panels)), dpi=120, layout="constrained")
        for number, (metric, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(len(panels), 1, number, xlabel="step", title=metric)
            for label, points in curves.items():
                steps, values = _drawable(points.thinned(_PICTURE_POINTS), log)
                axes.plot(
                    steps,
                    values,
                    label=label,
                    marker="o" if len(values) == 1 else "",
                    linewidth=1.5,
                )
            if log:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")  # The usual labels are mathematics.
                axes.yaxis.set_minor_formatter("")
            axes.grid(alpha=0.25)
            axes.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
        figure.savefig(path)


def _drawable(points: Points, log: bool) -> tuple[list[float], list[float]]:
    kept = [
        pair
        for pair in zip(*points, strict=True)
        if math.isfinite(pair[1]) and (pair[1] > 0 or not log)
    ]
    return [step for step, _ in kept], [value for _, value in kept]
