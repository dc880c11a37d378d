"""Nearest-neighbor accuracy of an embedding, and of two-dimensional PCA. Classes are directories.

python benchmarks/embedding.py IMAGE_DIRECTORY EMBEDDING_CSV
"""

import csv
import sys
from pathlib import Path

import numpy as np
from common import read_image

from restorer.review.plots import project_principal_components


def compute_nearest_neighbor_accuracy(points, labels):
    distances = np.square(points[:, None] - points).sum(-1)
    np.fill_diagonal(distances, np.inf)
    return (labels[distances.argmin(1)] == labels).mean()


if __name__ == "__main__":
    _, *rows = csv.reader(Path(sys.argv[2]).read_text().splitlines())
    labels = np.array([Path(row[0]).parent.name for row in rows])
    pixels = np.array([read_image(Path(sys.argv[1], row[0])).ravel() for row in rows])
    embeddings = {
        "latent": np.array([row[1:] for row in rows], float),
        "PCA": project_principal_components(pixels),
    }
    for name, points in embeddings.items():
        print(f"{name:6} {compute_nearest_neighbor_accuracy(points, labels):.1%}")
