"""Solves the assignment problem for a sparse list of possible pairs.

A dense solver takes quadratic time or more. This one only visits the pairs that compete with each
other, which are few, because objects compete only with their neighbours.
"""

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import kernel, reads

UNMATCHED = -1

Indices = NDArray[np.int64]


@kernel(reads(int64), reads(int64), reads(float64), int64)
def solve_assignment(
    starts: Indices, columns: Indices, gains: NDArray[np.float64], column_count: int
) -> Indices:
    """Return each row's column, or UNMATCHED, so that the sum of the pairs' gains is greatest.

    The pairs are given as in a CSR matrix: those of row r lie from `starts[r]` to `starts[r + 1]` in
    `columns` and `gains`. This is the Hungarian method, with one shortest path for each row.
    """
    rows = len(starts) - 1
    # Column `column_count + r` stands for leaving row r unmatched, which gains nothing.
    total = column_count + rows
    row_prices, column_prices = np.zeros(rows), np.zeros(total)
    column_of_row, row_of_column = np.full(rows, UNMATCHED), np.full(total, UNMATCHED)
    distances, is_settled = np.full(total, np.inf), np.zeros(total, np.bool_)
    came_from, reached = np.empty(total, np.int64), np.empty(total, np.int64)
    for first_row in range(rows):
        row, distance, count, nearest = first_row, 0.0, 0, 0
        while row != UNMATCHED:  # Dijkstra's search for the nearest free column
            for pair in range(starts[row], starts[row + 1] + 1):
                is_real = pair < starts[row + 1]
                column = columns[pair] if is_real else column_count + row
                cost = -gains[pair] if is_real else 0.0
                length = distance + cost - row_prices[row] - column_prices[column]
                if not is_settled[column] and length < distances[column]:
                    if distances[column] == np.inf:
                        reached[count] = column
                        count += 1
                    distances[column], came_from[column] = length, row
            distance = np.inf
            for column in reached[:count]:
                if not is_settled[column] and distances[column] < distance:
                    nearest, distance = column, distances[column]
            is_settled[nearest], row = True, row_of_column[nearest]
        row_prices[first_row] += distance
        for column in reached[:count]:
            if is_settled[column] and column != nearest:
                row_prices[row_of_column[column]] += distance - distances[column]
                column_prices[column] -= distance - distances[column]
            distances[column], is_settled[column] = np.inf, False
        while nearest != UNMATCHED:  # each row on the path moves to the next column
            row = row_of_column[nearest] = came_from[nearest]
            column_of_row[row], nearest = nearest, column_of_row[row]
    for row in range(rows):
        if column_of_row[row] >= column_count:
            column_of_row[row] = UNMATCHED
    return column_of_row
