"""Where a cloth passes through itself, found without the solver's help."""

import numpy as np


def crossings(places):
    """The number of a grid's edges that pierce one of its triangles, for places shaped (3, row x column)."""
    points, side = np.float64(places).T, round(places.shape[1] ** 0.5)
    grid = np.arange(side * side).reshape(side, side)
    corners = [grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]]
    triangles = np.concatenate([np.stack(corners[:3], -1), np.stack([corners[0], *corners[2:]], -1)]).reshape(-1, 3)
    edges = np.concatenate(
        [np.stack(pair, -1).reshape(-1, 2) for pair in ((grid[:-1], grid[1:]), (grid[:, :-1], grid[:, 1:]))]
    )
    apart = (edges[:, None, :, None] != triangles[:, None]).all((2, 3))
    near = np.linalg.norm(points[edges].mean(1)[:, None] - points[triangles].mean(1), axis=-1) < 2 / side
    edge, triangle = np.nonzero(apart & near)
    (start, end), (a, b, c) = points[edges[edge].T], points[triangles[triangle].T]
    system = np.stack([start - end, b - a, c - a], -1)
    solvable = abs(np.linalg.det(system)) > 1e-15
    along, u, v = np.linalg.solve(system[solvable], (start - a)[solvable, :, None])[..., 0].T
    return int(((along > 0) & (along < 1) & (u > 0) & (v > 0) & (u + v < 1)).sum())
