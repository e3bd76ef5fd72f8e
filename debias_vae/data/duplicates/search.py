"""Finds the pairs of images that show one scene: descriptors propose them, pixels verify them."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from debias_vae.config import Config
from debias_vae.data import datasets
from debias_vae.data.datasets import Dataset
from debias_vae.data.duplicates import keypoints, reading, thumbnails, verification
from debias_vae.data.duplicates.alignment import Proposal
from debias_vae.data.duplicates.verification import Picture, Tolerance, Transform

Groups = Int[np.ndarray, " N"]  # for each image, the index of one member of its group
Mask = Bool[np.ndarray, " N"]

SCENE_SIZE = 224  # scenes are compared at up to this many pixels squared
_MAX_CACHED_COUNT = reading.MAX_HELD_VALUES // SCENE_SIZE**2 // 2
_MAX_ROUND_COUNT = 12
_MIN_VIDEO_FRACTION = 0.3
_NEXT_FRAME = verification.SAME_SCENE._replace(max_mismatch=0.3)  # objects move between frames


class Link(NamedTuple):
    """Two images that are verified to show one scene."""

    first: int
    second: int
    transform: Transform  # from `first` to `second`
    mismatch: float


class Scenes(NamedTuple):
    """The distinct images of a data set, and the links between them."""

    unique_indices: Int[np.ndarray, " M"]  # the first of each set of identical images
    inverse: Int[np.ndarray, " N"]  # each image's position in `unique_indices`
    links: Sequence[Link]  # between positions in `unique_indices`


def is_photo(dataset: Dataset) -> Mask:
    """Test which images are large enough to have keypoints.

    Args:
      dataset: the images.

    Returns:
      True for each image of at least 96×96 pixels in area.
    """
    return dataset.images.sizes.prod(1, dtype=float) >= datasets.MIN_PHOTO_SIDE**2


def label_connected_components(count: int, pairs: Iterable[tuple[int, int]]) -> Groups:
    """Label the connected components of an undirected graph.

    Args:
      count: the number of nodes.
      pairs: the edges, as pairs of node indices.

    Returns:
      For each node, the lowest index in its component.
    """
    edges = np.array(list(pairs), int).reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (count, count))
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def is_video(links: Sequence[Link], count: int) -> bool:
    """Test whether many images are linked to their successor, as the frames of a video are.

    Args:
      links: the links of a data set.
      count: its number of images.

    Returns:
      True if at least 30% of them are.
    """
    return sum(link.first + 1 == link.second for link in links) >= _MIN_VIDEO_FRACTION * count


def _verify_proposals(
    dataset: Dataset,
    config: Config,
    proposals: Iterable[Proposal],
    cache: Mapping[int, Picture],
    small_tolerance: Tolerance,
) -> Iterator[Link]:
    """Yield a link for each proposed pair that passes under one of its proposed transforms."""
    transforms: dict[tuple[int, int], list[Transform]] = {}
    for first, second, transform in proposals:
        oriented = transform if first < second else np.linalg.inv(transform)
        known = transforms.setdefault((min(first, second), max(first, second)), [])
        known += [oriented] * all(abs(oriented - other).max() > 0.05 for other in known)
    photo_mask = is_photo(dataset)

    def verify_proposal(pictures: Mapping[int, Picture], pair: tuple[int, int]) -> Link | None:
        tolerance = _NEXT_FRAME if pair[0] + 1 == pair[1] else verification.SAME_SCENE
        tolerance = tolerance if photo_mask[list(pair)].any() else small_tolerance
        first, second = (pictures[index] for index in pair)
        matches = (verification.verify_pair(first, second, x, tolerance) for x in transforms[pair])
        return next((Link(*pair, *match) for match in matches if match), None)

    for pairs, indices in reading.split_by_memory(dataset, sorted(transforms), set, SCENE_SIZE, 1):
        decoded = reading.read_pictures(dataset, config, indices - cache.keys(), SCENE_SIZE, True)
        verify = functools.partial(verify_proposal, {**cache, **dict(decoded)})
        yield from filter(None, reading.map_in_threads(verify, pairs))


def find_links(
    dataset: Dataset, config: Config, small_tolerance: Tolerance, query_mask: Mask | None = None
) -> list[Link]:
    """Find enough links to connect the images of each scene, in near-linear time.

    Each round links images to their nearest neighbors in other components (Borůvka's algorithm).

    Args:
      dataset: the images, none of which are identical. Its source must be repeatable.
      config: supplies the decoding options.
      small_tolerance: applies to pairs of which neither image is a photo.
      query_mask: if given, only these images are queries, for one round.

    Returns:
      The verified links. If the data set is video, they include those between consecutive frames,
      which may have a larger mismatch.
    """
    count, photo_mask = len(dataset.source_indices), is_photo(dataset)
    cache: dict[int, Picture] = {}

    def describe_photo(item: tuple[int, Picture]) -> tuple[int, keypoints.Keypoints]:
        if item[0] < _MAX_CACHED_COUNT:
            cache[item[0]] = item[1]
        return item[0], keypoints.detect_keypoints(item[1][..., 0])

    photos = reading.read_pictures(dataset, config, np.flatnonzero(photo_mask), SCENE_SIZE, True)
    photo_keypoints = dict(reading.map_in_threads(describe_photo, photos))
    all_thumbnails = thumbnails.describe_thumbnails(dataset.images.pixels)
    links: list[Link] = []
    groups, queries = np.arange(count), np.ones(count, bool) if query_mask is None else query_mask
    for round_index in range(_MAX_ROUND_COUNT if query_mask is None else 1):
        proposals = [
            *keypoints.propose_pairs(photo_keypoints, groups, queries),
            *thumbnails.propose_pairs(
                all_thumbnails, groups, queries, photo_mask & (round_index > 0)
            ),
        ]
        proposals = [x for x in proposals if groups[x[0]] != groups[x[1]]]
        found = list(_verify_proposals(dataset, config, proposals, cache, small_tolerance))
        if round_index or not is_video(found, count):
            found = [x for x in found if x.mismatch <= verification.SAME_SCENE.max_mismatch]
        links += found
        groups = label_connected_components(count, (link[:2] for link in links))
        queries = np.isin(groups, groups[[link.first for link in found]])
        if not found or not groups.any():
            break
    return links


def find_scenes(dataset: Dataset, config: Config, small_tolerance: Tolerance) -> Scenes:
    """Merge the images that have equal sizes and equal decoded pixels, and link the others.

    Args:
      dataset: the images. Its source must be repeatable.
      config: supplies the decoding options.
      small_tolerance: as for `find_links`.

    Returns:
      The distinct images and their links.
    """
    images = zip(dataset.images.pixels, dataset.images.sizes.tolist(), strict=True)
    keys = [f"{datasets.compute_fingerprint(x)} {size}" for x, size in images]
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    unique, inverse = np.unique(first_indices[inverse], return_inverse=True)
    distinct = dataset if len(unique) == len(keys) else dataset.take(unique)
    return Scenes(unique, inverse, find_links(distinct, config, small_tolerance))
