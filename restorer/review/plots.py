"""Loss curves, and scatter plots of embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from restorer.array_types import FloatArray
from restorer.utils.escaping import escape_control_characters
from restorer.utils.filesystem import write_atomically

_MAX_LEGEND_ENTRIES = 20


def _save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix.removeprefix(".") or "png", dpi=120)


def plot_losses(path: Path, loss_history: Sequence[tuple[int, float, float]]) -> None:
    """Each item of `loss_history` is (step, training loss, validation loss)."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    steps, training_losses, validation_losses = zip(*loss_history, strict=True)
    axes.plot(steps, training_losses, ".-", label="training")
    axes.plot(steps, validation_losses, ".-", label="validation")
    axes.set(xlabel="step", ylabel="loss (lower is better)")
    axes.legend()
    _save_figure(figure, path)


def project_principal_components(vectors: FloatArray) -> FloatArray:
    """Project (count, size) floats onto their first two principal components: (count, 2)."""
    centered = vectors - vectors.mean(0)
    components = np.linalg.svd(centered, full_matrices=False)[2][:2]
    return centered @ components.T


def plot_embedding(path: Path, embeddings: FloatArray, labels: Sequence[str]) -> None:
    """Plot (count, size) floats, colored by label. A size above 2 is reduced by PCA."""
    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    axis_name, points = "code", embeddings
    if embeddings.shape[1] > 2:
        axis_name, points = "principal component", project_principal_components(embeddings)
    points, point_labels = np.pad(points, [(0, 0), (0, 2 - points.shape[1])]), np.array(labels)
    unique_labels = sorted(set(labels))
    groups = (points[point_labels == label] for label in unique_labels)
    handles = [axes.scatter(group[:, 0], group[:, 1], s=7) for group in groups]
    axes.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    if len(unique_labels) <= _MAX_LEGEND_ENTRIES:
        entries = list(map(escape_control_characters, unique_labels))
        legend = figure.legend(handles, entries, loc="outside right upper", markerscale=2)
        for text in legend.get_texts():
            text.set_parse_math(False)
    _save_figure(figure, path)
