"""Groups statistically dependent images: duplicates, bursts, video frames and augmentations."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int
from scipy.cluster.hierarchy import DisjointSet

from debias_vae.config import Config
from debias_vae.data.datasets import Dataset
from debias_vae.data.duplicates import bursts, edge_graph, matching, search, verification
from debias_vae.data.duplicates.edge_graph import NeighborGraph
from debias_vae.data.duplicates.matching import Pixels
from debias_vae.data.duplicates.search import Groups, label_connected_components

Pair = tuple[int, int]
Edge = tuple[float, int, int]  # a distance and two image indices

_MAX_LINK_DISTANCE = 0.35  # no pair at a larger distance shows one picture
_MAX_GAP_RATIO = 0.5  # of a group's longest link to its minimum distance from other images
_MAX_FRAME_DISTANCE_RATIO = 0.35  # of consecutive frames' distance to the median neighbor's
_MAX_GROUP_FRACTION, _SMALL_GROUP_SIZE = 0.1, 8
# A large data set is searched only if this fraction of a sample has a neighbor this close.
_SAMPLE_SIZE, _MIN_VARIANT_RATE, _VARIANT_DISTANCE = 500, 0.15, 0.06
# Small images are searched for turned and cropped copies if this fraction of a sample has one.
_MIN_COPY_RATE = 0.1
_MISMATCH_RESOLUTION = 0.005  # smaller differences between mismatches are not a gap


def _sort_edges(graph: NeighborGraph, edge_mask: Bool[np.ndarray, "Q K"]) -> list[Edge]:
    """Return the distance and the two image indices of each selected edge, shortest first."""
    queries = graph.query_indices[np.nonzero(edge_mask)[0]]
    columns = graph.distances[edge_mask], queries, graph.neighbor_indices[edge_mask]
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def _link_isolated_clusters(edges: Sequence[Edge], max_size: float) -> Iterator[Pair]:
    """Yield links within each single-linkage cluster that a gap separates from all other images."""
    # Different parts that are shot at every angle have close neighbors too, but no gaps.
    longest_link = {index: 0.0 for edge in edges for index in edge[1:]}
    sets = DisjointSet(longest_link)

    def link_if_isolated(root: int, min_external_distance: float) -> Iterator[Pair]:
        max_link = min(_MAX_GAP_RATIO * min_external_distance, _MAX_LINK_DISTANCE)
        if longest_link[root] < max_link and sets.subset_size(root) <= max_size:
            yield from ((root, index) for index in sets.subset(root))

    for distance, first, second in edges:
        if not sets.connected(first, second):
            for root in (sets[first], sets[second]):
                yield from link_if_isolated(root, distance)
            sets.merge(first, second)
            longest_link[sets[first]] = distance
    for root in {sets[index] for index in sets}:
        yield from link_if_isolated(root, 1.0)


def _merge_fragments(graph: NeighborGraph, groups: Groups) -> Iterator[Pair]:
    """Yield links that merge incomplete groups, up to the size of the complete ones."""
    sets, max_size = DisjointSet(range(len(groups))), np.quantile(_get_group_sizes(groups), 0.9)
    for index, group in enumerate(groups.tolist()):
        sets.merge(index, group)
    for _, first, second in _sort_edges(graph, graph.distances < _MAX_LINK_DISTANCE):
        merged_size = sets.subset_size(first) + sets.subset_size(second)
        if merged_size <= max_size and sets.merge(first, second):
            yield first, second


def _link_consecutive_frames(graph: NeighborGraph, max_size: float) -> Iterator[Pair]:
    """Yield links between consecutive images that are unusually close, as video frames are."""
    median = np.median(graph.distances, axis=1, keepdims=True)
    is_close = graph.distances < np.minimum(_MAX_FRAME_DISTANCE_RATIO * median, _MAX_LINK_DISTANCE)
    is_next = graph.neighbor_indices == graph.query_indices[:, None] + 1
    indices = graph.query_indices[(is_close & is_next).any(1)].tolist()
    return ((index, index + 1) for index in indices if (index + 1) % int(max_size))


def _get_group_sizes(groups: Groups) -> Int[np.ndarray, " N"]:
    return np.bincount(groups)[groups]


def _is_mostly_grouped(groups: Groups) -> bool:
    return bool(np.mean(_get_group_sizes(groups) > 1) > 0.5)


def _get_max_group_size(image_count: int) -> float:
    return max(_MAX_GROUP_FRACTION * image_count, _SMALL_GROUP_SIZE)


def _link_similar_images(images: Pixels) -> list[Pair]:
    """Return the pairs of small images that the structure of their neighbor graph connects."""
    edges, count = edge_graph.compute_edges(images), len(images)
    max_size = _get_max_group_size(count)
    hashes = matching.compute_perceptual_hashes(images)
    _, first_indices, inverse = np.unique(hashes, axis=0, return_index=True, return_inverse=True)
    links = list(enumerate(first_indices[inverse].tolist()))
    if count > 4 * _SAMPLE_SIZE:
        sample = edge_graph.build_neighbor_graph(edges, count // _SAMPLE_SIZE)
        if np.mean(sample.distances.min(1) < _VARIANT_DISTANCE) < _MIN_VARIANT_RATE:
            return links
    graph = edge_graph.build_neighbor_graph(edges)
    is_near = graph.distances < _MAX_LINK_DISTANCE / _MAX_GAP_RATIO
    links += _link_isolated_clusters(_sort_edges(graph, is_near), max_size)
    # Consecutive links do not show that every image has variants: parts of one lot have them too.
    has_complete_groups = _is_mostly_grouped(label_connected_components(count, links))
    links += _link_consecutive_frames(graph, max_size)
    if has_complete_groups:
        links += _merge_fragments(graph, label_connected_components(count, links))
    return links


def _group_scenes(scenes: search.Scenes) -> Groups:
    """Return the groups of images that are identical, or verified to show one scene."""
    unique, inverse, links = scenes
    edges = sorted(
        (link.mismatch + _MISMATCH_RESOLUTION, link.first, link.second)
        for link in links
        if link.mismatch <= verification.SAME_SCENE.max_mismatch
    )
    # A scene that fills much of the data set is the inlier distribution, so it is not one group.
    pairs = list(_link_isolated_clusters(edges, max_size := _get_max_group_size(len(unique))))
    if search.is_video(links, len(unique)):
        pairs += [(i, j) for i, j, *_ in links if i + 1 == j and j % int(max_size)]
    labels = label_connected_components(len(unique), pairs)[inverse]
    _, first_indices, positions = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices[positions]


def _estimate_copy_rate(dataset: Dataset, config: Config, groups: Groups) -> float:
    """Return the fraction of a sample of the groups that has a verified copy in another group."""
    representatives = dataset.take(np.unique(groups))
    count = len(representatives.source_indices)
    sample = np.random.default_rng(0).permutation(count) < _SAMPLE_SIZE // 2
    links = search.find_links(representatives, config, verification.SAME_SMALL_SCENE, sample)
    linked = {i for link in links for i in link[:2]}
    return float(sample[list(linked)].sum() / sample.sum())


def _group_by_similarity(rng: np.random.Generator, config: Config, images: Pixels) -> Groups:
    """Return the groups that the images' neighbor graph and coarse appearance suggest."""
    pairs = _link_similar_images(images) if config.group_variants else []
    groups = label_connected_components(len(images), pairs)
    # Coarse descriptors would merge different parts that a backbone distinguishes.
    if config.backbone != "none" or _is_mostly_grouped(groups):
        return groups
    return bursts.group_bursts(rng, images, groups)


def find_groups(
    rng: np.random.Generator, config: Config, dataset: Dataset, scenes: search.Scenes | None = None
) -> Groups:
    """Group the images that must stay on one side of a split.

    Photos are grouped only if their aligned pixels show one scene. Small images have too little
    detail to verify a noisy or reframed shot, so they are also grouped by their neighbor graph.

    Args:
      rng: the source of the random partitions of a large data set.
      config: supplies `group_duplicates`, `group_variants`, `backbone` and the decoding options.
      dataset: the images. Its source must be repeatable.
      scenes: their links if those are known, which saves the search among photos.

    Returns:
      For each image, the index of one member of its group.
    """
    if not config.group_duplicates:
        return np.arange(len(dataset.source_indices))
    if config.group_variants and search.is_photo(dataset).mean() >= 0.5:
        return _group_scenes(
            scenes or search.find_scenes(dataset, config, verification.SAME_SMALL_SCENE)
        )
    groups = _group_by_similarity(rng, config, dataset.images.pixels)
    if not config.group_variants or _estimate_copy_rate(dataset, config, groups) < _MIN_COPY_RATE:
        return groups
    scenes = search.find_scenes(dataset, config, verification.SAME_SMALL_SCENE)
    first_indices, inverse = np.unique(_group_scenes(scenes), return_inverse=True)
    merged = _group_by_similarity(rng, config, dataset.images.pixels[first_indices])
    return first_indices[merged][inverse]
