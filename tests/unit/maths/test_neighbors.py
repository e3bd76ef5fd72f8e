import numpy as np
from scipy.spatial import distance

from debias_vae.maths import neighbors


def test_the_search_matches_scipy_in_any_chunk_size(monkeypatch):
    rng = np.random.default_rng(0)
    queries, references = rng.normal(size=(50, 6)), rng.normal(3, size=(70, 6))
    expected = distance.cdist(queries, references).argsort(1)[:, :5]
    for chunk_elements in (1, 500, 10**6):
        monkeypatch.setattr(neighbors, "_MAX_CHUNK_ELEMENTS", chunk_elements)
        actual = neighbors.find_euclidean_neighbors(queries, references, 5)[1]
        np.testing.assert_array_equal(actual, expected)


def test_a_query_can_exclude_itself():
    vectors = np.random.default_rng(0).normal(size=(30, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = distance.cdist(vectors, vectors, "cosine")
    cosines, indices = neighbors.find_nearest_neighbors(
        vectors, vectors, 3, groups=(np.arange(30),) * 2
    )
    np.testing.assert_array_equal(indices, distances.argsort(1)[:, 1:4])
    np.testing.assert_allclose(cosines, 1 - np.sort(distances)[:, 1:4])


def test_the_approximate_search_finds_close_neighbors_in_other_groups():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1000, 16)).repeat(2, axis=0) + rng.normal(0, 0.02, (2000, 16))
    indices = np.arange(2000)
    actual = neighbors.find_approximate_neighbors(points, points, 3, 128, (indices, indices))
    assert np.mean(actual[:, 0] == indices ^ 1) > 0.99
    assert (np.diff(np.sort(actual)) > 0).all()
