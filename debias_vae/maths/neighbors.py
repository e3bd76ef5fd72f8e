"""Nearest-neighbor search in NumPy, with bounded memory."""

import numpy as np
from jaxtyping import Float, Int

_MAX_CHUNK_ELEMENTS = 1 << 22  # pairwise similarities held in memory at a time
_PARTITION_COUNT = 3  # one random partition may separate a query from its nearest neighbor

GroupIds = tuple[Int[np.ndarray, " N"], Int[np.ndarray, " M"]]  # of the queries and the references


def find_nearest_neighbors(
    queries: Float[np.ndarray, "N D"],
    references: Float[np.ndarray, "M D"],
    k: int,
    offsets: Float[np.ndarray, " M"] | float = 0.0,
    groups: GroupIds | None = None,
) -> tuple[Float[np.ndarray, "N k"], Int[np.ndarray, "N k"]]:
    """Return the `k` references with the largest inner product with each query.

    Args:
      queries: one vector per row. For unit vectors the inner product is the cosine similarity.
      references: the vectors to search.
      k: the number of neighbors, from 1 to `M`.
      offsets: subtracted from each reference's inner products.
      groups: if given, a reference in the query's own group has a similarity of minus infinity.

    Returns:
      The similarities in descending order, and the indices of those references.
    """
    chunk_size, chunks = max(_MAX_CHUNK_ELEMENTS // len(references), 1), []
    for chunk in np.split(np.arange(len(queries)), range(chunk_size, len(queries), chunk_size)):
        negated = offsets - queries[chunk] @ references.T
        if groups is not None:
            np.putmask(negated, groups[0][chunk, None] == groups[1], np.inf)
        nearest = np.argpartition(negated, k - 1, axis=1)[:, :k]
        nearest = np.take_along_axis(nearest, np.take_along_axis(negated, nearest, 1).argsort(1), 1)
        chunks.append((-np.take_along_axis(negated, nearest, 1), nearest))
    return np.concatenate([c[0] for c in chunks]), np.concatenate([c[1] for c in chunks])


def find_euclidean_neighbors(
    queries: Float[np.ndarray, "N D"],
    references: Float[np.ndarray, "M D"],
    k: int,
    groups: GroupIds | None = None,
) -> tuple[Float[np.ndarray, "N k"], Int[np.ndarray, "N k"]]:
    """Return the `k` references with the smallest Euclidean distance from each query.

    Args:
      queries: one vector per row.
      references: the vectors to search.
      k: the number of neighbors, from 1 to `M`.
      groups: as for `find_nearest_neighbors`.

    Returns:
      The squared distances in ascending order, and the indices of those references.
    """
    # Centering limits the rounding error of the expanded square.
    queries, references = queries - (center := references.mean(0)), references - center
    offsets = (references**2).sum(1) / 2
    similarities, indices = find_nearest_neighbors(queries, references, k, offsets, groups)
    return (queries**2).sum(1, keepdims=True) - 2 * similarities, indices


def partition_by_random_projection(
    rng: np.random.Generator,
    vectors: Float[np.ndarray, "N D"],
    max_cell_size: int,
    indices: Int[np.ndarray, " M"] | None = None,
) -> list[Int[np.ndarray, " cell"]]:
    """Bisect the vectors along random directions, so that a search within cells is near linear.

    Args:
      rng: the source of the directions.
      vectors: one vector per row.
      max_cell_size: the size at which bisection stops.
      indices: the rows to partition. The default is all of them.

    Returns:
      The row indices of each cell.
    """
    indices = np.arange(len(vectors)) if indices is None else indices
    if len(indices) <= max_cell_size:
        return [indices]
    projections = vectors[indices] @ rng.standard_normal(vectors.shape[1], np.float32)
    return [
        cell
        for half in np.array_split(indices[np.argsort(projections)], 2)
        for cell in partition_by_random_projection(rng, vectors, max_cell_size, half)
    ]


def find_approximate_neighbors(
    queries: Float[np.ndarray, "N D"],
    references: Float[np.ndarray, "M D"],
    k: int,
    max_cell_size: int,
    groups: GroupIds | None = None,
) -> Int[np.ndarray, "N k"]:
    """Return `k` near references for each query, by Euclidean distance, in near-linear time.

    Args:
      queries: one vector per row.
      references: the vectors to search.
      k: the number of neighbors, from 1 to `M`.
      max_cell_size: the search is exact while `N * M` is at most its square. Beyond that, only
        references that are very close to the query are found reliably.
      groups: as for `find_nearest_neighbors`.

    Returns:
      Indices of `references`, the nearest first.
    """
    if len(queries) * len(references) <= max_cell_size**2:
        return find_euclidean_neighbors(queries, references, k, groups)[1]
    rng, stacked = np.random.default_rng(0), np.concatenate([references, queries])
    indices = np.tile(np.arange(k), (len(queries), _PARTITION_COUNT, 1))
    distances = np.full(indices.shape, np.inf)
    for partition in range(_PARTITION_COUNT):
        for cell in partition_by_random_projection(rng, stacked, max_cell_size):
            rows = cell[cell >= len(references)] - len(references)
            columns = np.union1d(cell[cell < len(references)], np.arange(k))  # at least `k`
            cell_groups = groups and (groups[0][rows], groups[1][columns])
            distances[rows, partition], nearest = find_euclidean_neighbors(
                queries[rows], references[columns], k, cell_groups
            )
            indices[rows, partition] = columns[nearest]
    order = indices.reshape(len(queries), -1).argsort(1)
    indices, distances = (
        np.take_along_axis(x.reshape(order.shape), order, 1) for x in (indices, distances)
    )
    distances[:, 1:][np.diff(indices) == 0] = np.inf  # found in an earlier partition too
    return np.take_along_axis(indices, distances.argsort(1)[:, :k], 1)
