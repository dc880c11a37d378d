"""Convex polygons: float64 (vertices, 2) arrays of (x, y), clockwise on the page.

The top left corner of the page is (0, 0), so a pixel's center is its index plus a half.
"""

from typing import NamedTuple

import cv2
import numpy as np

from restorer.array_types import FloatArray


class Bounds(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int


def make_rectangle(width: float, height: float) -> FloatArray:
    return np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float64)


def make_convex_hull(points: FloatArray) -> FloatArray:
    return cv2.convexHull(points.astype(np.float32)).reshape(-1, 2).astype(np.float64)


def compute_area(polygon: FloatArray) -> float:
    return cv2.contourArea(polygon.astype(np.float32)) if len(polygon) > 2 else 0.0


def compute_bounds(polygon: FloatArray, height: int, width: int, margin: int = 0) -> Bounds:
    """Return the bounds of `polygon` plus `margin`, clipped to the page."""
    corners = np.array([np.floor(polygon.min(0)) - margin, np.ceil(polygon.max(0)) + margin])
    return Bounds(*corners.clip(0, (width, height)).astype(int)[:, ::-1].ravel().tolist())


def get_edges(polygon: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
    edges = zip(polygon, np.roll(polygon, -1, axis=0), strict=True)
    return [(start, end) for start, end in edges if np.abs(end - start).max() > 1e-6]


def compute_normal(start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the unit normal of an edge, which points into its polygon."""
    return np.array([start[1] - end[1], end[0] - start[0]]) / np.hypot(*(end - start))


def compute_depth(polygon: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    """Return how far the points (`x`, `y`; broadcast) lie inside `polygon`; negative outside."""
    depth = np.full(np.broadcast_shapes(x.shape, y.shape), np.inf, x.dtype)
    for start, end in get_edges(polygon):
        normal_x, normal_y = compute_normal(start, end).tolist()
        distance = (x - float(start[0])) * normal_x + (y - float(start[1])) * normal_y
        np.minimum(depth, distance, out=depth)
    return depth


def clip_polygon(polygon: FloatArray, start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the part of `polygon` on the inner side of the line from `start` to `end`."""
    depths = (polygon - start) @ compute_normal(start, end)
    vertices = []
    for index, (vertex, depth) in enumerate(zip(polygon, depths, strict=True)):
        previous_vertex, previous_depth = polygon[index - 1], depths[index - 1]
        if depth * previous_depth < 0:
            vertices.append(vertex + (previous_vertex - vertex) * depth / (depth - previous_depth))
        if depth >= 0:
            vertices.append(vertex)
    return np.array(vertices).reshape(-1, 2)


def offset_polygon(polygon: FloatArray, distance: float) -> FloatArray:
    """Return `polygon` with each edge moved outwards by `distance`, which may be negative."""
    margin = 2 * abs(distance)
    result = make_rectangle(*(np.ptp(polygon, axis=0) + 2 * margin)) + polygon.min(0) - margin
    for start, end in get_edges(polygon):
        shift = compute_normal(start, end) * distance
        result = clip_polygon(result, start - shift, end - shift)
    return result
