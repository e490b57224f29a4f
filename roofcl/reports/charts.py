"""Charts as PNG. They do not use pyplot, whose global state includes the caller's figures."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from footprints.colours import assign_colours
from footprints.labels import make_class_key
from roofcl.results import ComparisonRow, Evaluation

_BLUE = "#0072b2"
_CURVE_TITLES = {
    "contrastive_loss": "contrastive loss",
    "spread": "spread of projections (0 is collapse)",
    "probe": "nearest-neighbour macro-F1",
    "pretext_accuracy": "pretext accuracy",
}


def plot_training_curves(metric_history: Sequence[Mapping[str, float]]) -> bytes:
    titles = {
        key: title
        for key, title in _CURVE_TITLES.items()
        if any(key in metrics for metrics in metric_history)
    }
    figure, panels = create_figure(len(titles), 3.6, 2.6)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        steps, values = zip(
            *((metrics["step"], metrics[key]) for metrics in metric_history if key in metrics),
            strict=True,
        )
        axes.plot(steps, values, color=_BLUE, marker="." if len(steps) < 30 else None)
        axes.set(title=title, xlabel="step")
    return encode_png(figure)


def plot_embedding(features: np.ndarray, colours: Sequence[str], labelled: np.ndarray) -> bytes:
    """Plot a t-SNE projection of `features`, with larger markers for `labelled` roofs."""
    from sklearn.manifold import TSNE  # lazy: takes a second, and is unused without labels

    points = TSNE(
        perplexity=min(30, len(features) / 4), max_iter=400, random_state=0
    ).fit_transform(features)
    figure, (axes,) = create_figure(1, 6, 4.6)
    axes.scatter(
        points[:, 0], points[:, 1], c=colours, s=np.where(labelled, 22, 6), linewidths=0, alpha=0.85
    )
    axes.set_axis_off()
    return encode_png(figure)


def plot_calibration(evaluation: Evaluation) -> bytes:
    confidence, accuracy, counts = np.array(evaluation.reliability).T
    figure, (axes,) = create_figure(1, 3.8, 3.6)
    axes.plot([0, 1], [0, 1], color="#999999", linestyle="--", linewidth=1)
    axes.scatter(
        confidence, accuracy, s=15 + 250 * counts / counts.sum(), color=_BLUE, clip_on=False
    )
    axes.set(xlabel="confidence", ylabel="fraction correct", xlim=(0, 1.05), ylim=(0, 1.05))
    return encode_png(figure)


def plot_azimuth_histogram(fractions: np.ndarray, colours: Sequence[str]) -> bytes:
    """Plot `fractions` as a polar histogram of equal sectors, clockwise from north."""
    figure = Figure(figsize=(3.6, 3.6), layout="constrained")
    axes = figure.add_subplot(polar=True, theta_direction=-1, theta_offset=np.pi / 2)
    step = 2 * np.pi / len(fractions)
    axes.bar(step * np.arange(len(fractions)), fractions, 0.9 * step, color=colours, zorder=2)
    axes.set_xticks(np.arange(4) * np.pi / 2, ["N", "E", "S", "W"])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_locator(MaxNLocator(4))
    return encode_png(figure)


def plot_comparison(rows: Sequence[ComparisonRow]) -> bytes:
    names = list(dict.fromkeys(row.variant for row in rows))
    colours = assign_colours(names, {}, {})
    figure, panels = create_figure(2, 4.6, 3.4 + 0.12 * len(names))
    for axes, key, title in zip(
        panels, ("accuracy", "macro_f1"), ("accuracy", "macro-F1"), strict=True
    ):
        for name in names:
            variant_rows = [vars(row) for row in rows if row.variant == name]
            percentages, means, stds = (
                [row[column] for row in variant_rows] for column in ("share", key, f"{key}_spread")
            )
            label = name.replace("$", r"\$")  # or matplotlib parses it as mathtext
            axes.errorbar(
                percentages,
                means,
                stds,
                color=colours[make_class_key(name)],
                marker="o",
                capsize=3,
                label=label,
            )
        axes.set(title=title, xlabel="% of the training labels")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return encode_png(figure)


def create_figure(panel_count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(panel_count * width, height), layout="constrained")
    axes = list(figure.subplots(1, panel_count, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def encode_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about glyphs missing from the font
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
