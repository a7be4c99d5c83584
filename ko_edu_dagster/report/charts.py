"""Render the report's charts as SVG. Labels stay text, so the browser supplies the font for a Korean source name."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter, StrMethodFormatter

P = ParamSpec("P")

BLUE, PALE_BLUE, ORANGE, RED, GREEN, GREY = "#2166ac", "#b5d0e8", "#e6a23c", "#c0392b", "#2a8c6a", "#aab2bd"
PURPLE = "#8e5ea8"

_WIDTH = 5.0
_MAX_LABEL_CHARS = 20
_STYLE = {
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ko-edu",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "xtick.color": "#4a5563",
    "ytick.color": "#4a5563",
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.columnspacing": 1.1,
    "legend.handletextpad": 0.5,
}


def _render_as_svg(draw: Callable[P, Axes]) -> Callable[P, str]:
    @wraps(draw)
    def render_svg(*args: P.args, **kwargs: P.kwargs) -> str:
        # The "default" style overrides the user's matplotlibrc.
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure, output = draw(*args, **kwargs).get_figure(root=True), io.StringIO()
            assert figure
            figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return output.getvalue()

    return render_svg


def _create_axes(height: float = 3.0) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").add_subplot()


def _add_legend(axes: Axes, columns: int, title: str | None = None) -> None:
    axes.figure.legend(loc="outside upper center", ncols=columns, title=title)


def _abbreviate_labels(names: Sequence[str]) -> list[str]:
    """Elide the middle of each long name: dump names differ only in their suffix."""
    half = _MAX_LABEL_CHARS // 2
    return [name if len(name) <= _MAX_LABEL_CHARS else f"{name[: half - 1]}…{name[-half:]}" for name in names]


def get_score_colours(count: int) -> list[str]:
    """Return `count` colours, from the lowest score to the highest."""
    colormap = LinearSegmentedColormap.from_list("scores", [ORANGE, "#f5d9a8", "#d9dde2", "#74a9d4", BLUE])
    return [to_hex(colormap(position)) for position in np.linspace(0, 1, count)]


@_render_as_svg
def render_stacked_shares(
    names: Sequence[str], segments: Mapping[str, Sequence[int]], colours: Sequence[str], label: str
) -> Axes:
    """Draw one bar for each of `names`, divided into `segments` (a count per name), with the x-axis `label`."""
    axes = _create_axes(1.2 + 0.23 * max(len(names), 2))
    counts = np.array(list(segments.values()), float)
    widths = counts / np.maximum(counts.sum(axis=0), 1)
    # A long scale gets a legend entry for only some of its scores.
    legend_stride = -(-len(segments) // 11)
    for index, (segment, width, end) in enumerate(zip(segments, widths, widths.cumsum(axis=0), strict=True)):
        legend_label = segment if index % legend_stride == 0 else None
        axes.barh(range(len(names)), width, 0.76, end - width, color=colours[index], label=legend_label)
    axes.set_yticks(range(len(names)), _abbreviate_labels(names))
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel=label)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes, min(len(segments), 6 if sum(map(len, segments)) < 50 else 3))
    return axes


@_render_as_svg
def render_overlap_heatmap(dropped: Sequence[str], matched: Sequence[str], counts: Sequence[Sequence[int]]) -> Axes:
    """Draw `counts[i][j]`: the documents of source `dropped[i]` that duplicate one of source `matched[j]`."""
    axes = _create_axes(1.6 + 0.24 * max(len(dropped), 3))
    values = np.ma.masked_equal(counts, 0)  # type: ignore[no-untyped-call]
    norm = LogNorm(0.3, 1.5 * values.max())
    axes.pcolormesh(values, cmap=colormaps["Blues"].with_extremes(bad="#f5f7f9"), norm=norm, ec="white", lw=1)
    for row, column in zip(*values.nonzero(), strict=True):
        count = counts[row][column]
        cell_label = next(
            (f"{count / size:.0f}{unit}" for unit, size in (("M", 1e6), ("k", 1e3)) if count >= size), count
        )
        text_colour = "white" if norm(count) > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, str(cell_label), ha="center", va="center", size=8, color=text_colour)
    axes.set_xticks(
        np.arange(len(matched)) + 0.5, _abbreviate_labels(matched), rotation=40, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(np.arange(len(dropped)) + 0.5, _abbreviate_labels(dropped))
    axes.set(ylim=(len(dropped), 0), xlabel="source of the earlier copy", ylabel="dropped from")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes


@_render_as_svg
def render_length_histogram(tokens: np.ndarray, window: int | None, unit: str) -> Axes:
    """Draw a log-scale histogram of the lengths `tokens`, measured in `unit`, and mark the judge's `window`."""
    axes = _create_axes()
    log_lengths = np.log2(np.maximum(tokens, 1))
    # Narrower bins would leave gaps between small integer lengths.
    bin_edges = np.arange(np.floor(log_lengths.min()), log_lengths.max() + 0.51, 0.5)
    counts, edges = np.histogram(log_lengths, bin_edges)
    axes.stairs(counts, 2**edges, fill=True, color=BLUE)
    if window:
        axes.axvline(window, color=RED, linestyle="--", label=f"the judge's window, {window:,}")
        _add_legend(axes, 1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel=f"{unit} in the whole text", ylabel="documents")
    axes.grid(axis="y")
    return axes


@_render_as_svg
def render_score_distributions(scores: Sequence[int], series: Mapping[str, Sequence[int]]) -> Axes:
    """Draw grouped bars of the share of each of `scores` in each of `series`."""
    axes, width = _create_axes(2.7), 0.8 / len(series)
    for index, ((name, counts), colour) in enumerate(zip(series.items(), (BLUE, GREY), strict=False)):
        heights = np.array(counts) / max(sum(counts), 1)
        bars = axes.bar(np.array(scores) - 0.4 + width * (index + 0.5), heights, width, color=colour, label=name)
        if len(scores) <= 7:
            axes.bar_label(bars, fmt="{:.0%}", size=8.5, padding=2)
    axes.xaxis.set_major_locator(MaxNLocator(11, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="quality_score", xlim=(scores[0] - 0.6, scores[-1] + 0.6))
    axes.margins(y=0.12)
    axes.grid(axis="y")
    _add_legend(axes, len(series))
    return axes


@_render_as_svg
def render_threshold_curves(
    thresholds: Sequence[float], series: Mapping[str, Sequence[float | None]], configured_threshold: float | None
) -> Axes:
    """Draw each of `series` over `thresholds`, and mark `configured_threshold`."""
    axes = _create_axes()
    for (name, values), colour in zip(series.items(), (BLUE, GREEN, ORANGE), strict=False):
        axes.plot(thresholds, np.array(values, float), color=colour, linewidth=2, label=name)
    if configured_threshold is not None:
        axes.axvline(configured_threshold, color=RED, linestyle="--", label=f"threshold {configured_threshold:g}")
    axes.set(xlabel="threshold", xlim=(thresholds[0], thresholds[-1]), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    _add_legend(axes, 4)
    return axes


@_render_as_svg
def render_learning_curve(points: Sequence[Mapping[str, Any]], forecast: Mapping[str, Any]) -> Axes:
    """Draw `spearman` and its `interval` over `labels`, for the measured `points` and the extrapolated `forecast`."""
    axes = _create_axes()
    for name, series, line_style, colour in (
        ("measured", points, "o-", BLUE),
        ("forecast", [points[-1], forecast], "--", ORANGE),
    ):
        label_counts = [point["labels"] for point in series]
        axes.plot(label_counts, [point["spearman"] for point in series], line_style, color=colour, label=name)
        lows, highs = zip(*(point["interval"] for point in series), strict=True)
        axes.fill_between(label_counts, lows, highs, color=colour, alpha=0.2, linewidth=0)
    axes.set_xscale("log")
    axes.set_xticks([point["labels"] for point in (*points, forecast)])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="training labels", ylabel="Spearman on the test split")
    axes.grid()
    _add_legend(axes, 2)
    return axes
