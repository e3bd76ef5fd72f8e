"""Finds the images that are copies of a better one, and so can be removed without loss."""

import collections
import functools
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae import storage
from debias_vae.config import Config
from debias_vae.data import pixels
from debias_vae.data.batch import ALL_SHARDS
from debias_vae.data.datasets import MIN_PHOTO_SIDE, Dataset
from debias_vae.data.duplicates import reading, search, verification
from debias_vae.data.duplicates.verification import Picture, Transform

_COPY_SIZE = 1024  # copies are compared at up to this many pixels squared
_MAX_CANDIDATE_COUNT = 4  # kept images of its scene that an image is compared with


class Copies(NamedTuple):
    """For each image."""

    groups: search.Groups  # the index of the best copy, with which the image was verified
    quality_ranks: Int[np.ndarray, " N"]  # lower is better; equal for identical pixels


def _read_byte_counts(dataset: Dataset, indices: Iterable[int]) -> Float[np.ndarray, " N"]:
    """Return the encoded size of the images at `indices`, or infinity for arrays and others."""
    counts: dict[str | int, float] = {dataset.images.ids[index]: np.inf for index in indices}
    for batch in dataset.source.iterate_batches(ALL_SHARDS) if counts else ():
        for image_id, item in zip(batch.ids, batch.items, strict=True):
            if image_id in counts and isinstance(item, bytes):
                counts[image_id] = len(item)
            elif image_id in counts and isinstance(item, str):
                with storage.open_binary(item) as file:
                    counts[image_id] = file.seek(0, os.SEEK_END)
    return np.array([counts.get(image_id, np.inf) for image_id in dataset.images.ids])


def _compose_transforms(
    neighbors: Mapping[int, Mapping[int, Transform]], root: int
) -> dict[int, Transform]:
    """Return the transform from `root` to each image that is connected to it."""
    transforms, queue = {root: np.eye(3)}, [root]
    for index in queue:
        for neighbor in sorted(neighbors[index].keys() - transforms.keys()):
            transforms[neighbor] = neighbors[index][neighbor] @ transforms[index]
            queue.append(neighbor)
    return transforms


def _is_copy(first: Picture, second: Picture, transform: Transform) -> bool:
    """Return whether two images show one picture, first at a low resolution, which is faster."""
    zoom = search.SCENE_SIZE / min(np.prod(x.shape[:2]) for x in (first, second)) ** 0.5
    is_photo = max(np.prod(x.shape[:2]) for x in (first, second)) >= MIN_PHOTO_SIDE**2
    tolerance = verification.SAME_PICTURE if is_photo else verification.SAME_SMALL_PICTURE
    for factor in (zoom, 1.0) if zoom <= 0.5 else (1.0,):
        a, b = (verification.resize_picture(picture, factor) for picture in (first, second))
        if not verification.verify_pair(a, b, transform, tolerance):
            return False
    return True


def find_copies(dataset: Dataset, config: Config, scenes: search.Scenes) -> Copies:
    """Verify each image against the better images of its scene, at a high resolution.

    The best copy has the most pixels, then color, then the largest file. An image is compared with
    the copy that is kept, since two different images may both match a poor copy of either.

    Args:
      dataset: the images. Its source must be repeatable.
      config: supplies the decoding options.
      scenes: the result of `search.find_scenes` for `dataset`.

    Returns:
      The group and the quality of each image.
    """
    neighbors: dict[int, dict[int, Transform]] = collections.defaultdict(dict)
    for link in scenes.links:
        first, second = scenes.unique_indices[[link.first, link.second]].tolist()
        neighbors[first][second] = link.transform
        neighbors[second][first] = np.linalg.inv(link.transform)
    images = dataset.images
    keys = (
        _read_byte_counts(dataset, neighbors),
        pixels.is_color(images.pixels),
        images.sizes.prod(1, dtype=float),
    )
    ranks = np.lexsort(-np.array(keys, float)).argsort()
    poses: dict[int, Transform] = {}  # from the best image of each scene
    scene_of: dict[int, Sequence[int]] = {}  # the images of each one's scene, the best first
    for root in sorted(neighbors, key=ranks.__getitem__):
        if root not in poses:
            poses |= (found := _compose_transforms(neighbors, root))
            members = sorted(found, key=ranks.__getitem__)
            scene_of |= dict.fromkeys(members, members)
    groups = np.arange(len(ranks))

    def list_candidates(index: int) -> list[int]:
        """Return the better images that this one is linked to or that lead its scene, as kept."""
        nearby = [*neighbors[index], *scene_of[index][:_MAX_CANDIDATE_COUNT]]
        better = (int(groups[other]) for other in nearby if ranks[other] < ranks[index])
        return list(dict.fromkeys(better))

    def assign_images(pictures: Mapping[int, Picture], indices: Iterable[int]) -> None:
        for index in indices:
            for kept in list_candidates(index)[:_MAX_CANDIDATE_COUNT]:
                transform = poses[index] @ np.linalg.inv(poses[kept])
                if _is_copy(pictures[kept], pictures[index], transform):
                    groups[index] = kept
                    break

    for chunk, needed in reading.split_by_memory(
        dataset, scene_of, lambda index: [index, *list_candidates(index)], _COPY_SIZE, 3
    ):
        pictures = dict(reading.read_pictures(dataset, config, needed, _COPY_SIZE, gray=False))
        by_scene = ([*run] for _, run in itertools.groupby(chunk, lambda i: scene_of[i][0]))
        reading.map_in_threads(functools.partial(assign_images, pictures), by_scene)
    identical = scenes.unique_indices[scenes.inverse]
    return Copies(groups[identical], ranks[identical])
