"""Write the overlays or masks of flagged images to a directory, and delete the stale ones."""

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from debias_vae import progress, storage
from debias_vae.data import output_paths
from debias_vae.data.batch import Source
from debias_vae.data.sources import Images
from debias_vae.inference import localization, overlays
from debias_vae.inference.batching import BatchResult, ImageMap
from debias_vae.inference.scores import Scores
from debias_vae.inference.state import DetectorState
from debias_vae.storage import overlay_files, saving, spool

_MAX_SIDE = 1024
_NO_SOURCE = "0" * 12


type OutputKind = Literal["maps", "masks"]  # the parameter that names the directory

# Hashed into names and source digests, so that overlays and masks can share a directory.
_KEY_PREFIXES = {"maps": b"", "masks": b"mask "}


class OverlayDirectory(NamedTuple):
    """A writable directory, and the source whose overlays or masks it receives."""

    path: Path
    # Equal for reruns. `_NO_SOURCE` for images in memory and for single files.
    source_digest: str
    kind: OutputKind


def prepare_directory(
    path: storage.PathLike,
    images: Images,
    workdir: storage.PathLike | None = None,
    kind: OutputKind = "maps",
) -> OverlayDirectory:
    """Validate and create an output directory, before any long work.

    Args:
      path: the directory.
      images: the job's input, as the caller gave it.
      workdir: the workdir that the job writes, if any.
      kind: whether it receives overlays or masks.

    Returns:
      The directory.

    Raises:
      UserError: if `path` is reserved for a workdir's files, or cannot be written.
    """
    maps, masks = (path, None) if kind == "maps" else (None, path)
    output_paths.validate_outputs({}, maps, masks=masks, workdir=workdir)
    names = sorted(
        str(output_paths.resolve_path(name)) for name in output_paths.list_collections(images)
    )
    key = _KEY_PREFIXES[kind] + ascii(names).encode()
    digest = overlay_files.compute_digest(key) if names else _NO_SOURCE
    return OverlayDirectory(saving.create_directory(path), digest, kind)


def prepare_directories(
    images: Images, maps: storage.PathLike | None, masks: storage.PathLike | None
) -> list[OverlayDirectory]:
    """Call `prepare_directory` for each directory that is requested.

    Args:
      images: the job's input, as the caller gave it.
      maps: the directory of overlays, if any.
      masks: the directory of masks, if any.

    Returns:
      The requested directories.

    Raises:
      UserError: if one is reserved for a workdir's files, or cannot be written.
    """
    paths: dict[OutputKind, storage.PathLike | None] = {"maps": maps, "masks": masks}
    return [prepare_directory(x, images, kind=kind) for kind, x in paths.items() if x is not None]


def _build_key(kind: OutputKind, image_id: str | int, photo: Image.Image | None = None) -> bytes:
    """Return the identity of an input: its absolute path or, without one, its index and pixels."""
    if isinstance(image_id, str):
        parent, name = os.path.split(image_id)  # two links to one file are two inputs
        return _KEY_PREFIXES[kind] + ascii((str(output_paths.resolve_path(parent)), name)).encode()
    assert photo is not None
    return _KEY_PREFIXES[kind] + f"{image_id} {photo.size}".encode() + photo.tobytes()


def _render_image(
    state: DetectorState, kind: OutputKind, image_map: ImageMap, photo: Image.Image | None
) -> Image.Image:
    if kind == "maps":
        assert photo is not None
        return overlays.overlay_anomaly_map(state, photo, image_map)
    map_range = localization.get_map_range(state)
    cell_mask = localization.compute_cell_mask(map_range, image_map.values, image_map.size)
    return Image.fromarray(localization.render_mask(cell_mask, image_map.size))


def _list_overlay_names(directory: Path) -> set[str]:
    # Some file systems decompose accented letters, and accept either form.
    names = (unicodedata.normalize("NFC", name) for name in storage.list_names(directory))
    return {name for name in names if overlay_files.parse_stem(name) is not None}


def _find_stale_names(
    state: DetectorState,
    source: Source,
    directory: OverlayDirectory,
    rows: Iterable[Scores],
    old_names: set[str],
) -> Iterator[str]:
    """Yield those of `old_names` that were drawn for one of `rows`, or for the same source."""
    stems = {overlay_files.parse_stem(name) for name in old_names}
    scored_names, input_names, id_by_index = set[str](), set[str](), dict[int, int]()
    pairs = (pair for batch in rows for pair in zip(batch.id.tolist(), batch.error, strict=True))
    for index, (image_id, error) in enumerate(pairs):
        input_names |= {os.path.basename(str(image_id))} & old_names
        if overlay_files.build_stem(image_id) in stems:
            if isinstance(image_id, str):
                key = _build_key(directory.kind, image_id)
                scored_names.add(overlay_files.build_name(image_id, key))
            elif not error:
                id_by_index[index] = image_id
    photos = overlays.read_photos(state, source, id_by_index, _MAX_SIDE)
    for image_id, photo in zip(id_by_index.values(), photos, strict=True):
        key = _build_key(directory.kind, image_id, photo)
        scored_names.add(overlay_files.build_name(image_id, key))

    has_source = directory.source_digest != _NO_SOURCE
    for name in (old_names if has_source else old_names & scored_names) - input_names:
        digest = overlay_files.read_source_digest(directory.path / name)
        if digest is not None and (name in scored_names or digest == directory.source_digest):
            yield name


def write_overlays(
    state: DetectorState,
    source: Source,
    directory: OverlayDirectory,
    maps: spool.Spool[ImageMap],
    rows: Iterable[Scores],
) -> None:
    """Write each image's overlay or mask as a PNG, and then delete the stale ones.

    Args:
      state: the detector's.
      source: can be read again.
      directory: from `prepare_directory`.
      maps: of the flagged images, in source order.
      rows: of all of `source`, in order.

    Raises:
      UserError: if a file cannot be written or deleted.
    """
    old_names, new_names = _list_overlay_names(directory.path), set[str]()

    def is_available(name: str) -> bool:
        return name not in new_names and (
            name not in old_names
            or overlay_files.read_source_digest(directory.path / name) is not None
        )

    (metadata := PngImagePlugin.PngInfo()).add_text(
        overlay_files.SOURCE_KEYWORD, directory.source_digest
    )
    # A mask needs the decoded image only to name an input that has no path.
    needs_photo = [directory.kind == "maps" or isinstance(x.id, int) for x in maps]
    indices = (image_map.source_index for image_map in itertools.compress(maps, needs_photo))
    photos = overlays.read_photos(state, source, indices, _MAX_SIDE)
    with progress.create_progress_bar(f"Drawing {directory.kind}", "image", len(maps)) as bar:
        for image_map, is_decoded in zip(maps, needs_photo, strict=True):
            photo = next(photos) if is_decoded else None
            key = _build_key(directory.kind, image_map.id, photo)
            # A tar may repeat a member's name, and the user may have edited an overlay.
            if not is_available(name := overlay_files.build_name(image_map.id, key)):
                key += b"#%d" % image_map.source_index
                while not is_available(name := overlay_files.build_name(image_map.id, key)):
                    key += b"+"
            new_names.add(name)
            image = _render_image(state, directory.kind, image_map, photo)
            with saving.open_atomic(directory.path / name, create_parent=False) as file:
                image.save(file, "PNG", compress_level=1, pnginfo=metadata)
            bar.update()
    if old_names := old_names - new_names:
        for name in _find_stale_names(state, source, directory, rows, old_names):
            with (
                saving.translate_write_errors(path := directory.path / name),
                storage.translate_remote_errors(path),
            ):
                path.unlink(missing_ok=True)


def write_flagged_overlays(
    state: DetectorState,
    source: Source,
    directories: Sequence[OverlayDirectory],
    results: Iterable[BatchResult],
) -> Iterator[BatchResult]:
    """Pass results through, and then call `write_overlays` for their flagged images.

    Args:
      state: the detector's.
      source: can be read again.
      directories: the results of `prepare_directory`. With none, nothing is written.
      results: of all of `source`, with their maps.

    Yields:
      Each of `results`.
    """
    if not directories:
        yield from results
        return
    with spool.open_spool(list[ImageMap]()) as maps, spool.open_spool(list[Scores]()) as rows:
        start = 0
        for result in results:
            for row in np.flatnonzero(result.scores.outlier & (result.scores.error == "")).tolist():
                maps.append(result.get_map(row, start + row))
            rows.append(result.scores)
            start += len(result.scores)
            yield result
        for directory in directories:
            write_overlays(state, source, directory, maps, rows)
