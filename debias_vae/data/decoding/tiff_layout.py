"""Find the frames of a TIFF: which pages are images, and which are channels of one image.

Only the file itself is read. tifffile's own series would open the siblings of an OME or
Micro-Manager file, and would reorder pages of different sizes.
"""

import collections
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from tifffile import TiffFile

Page = Any  # tifffile's TiffPage, or a TiffFrame, whose tags are those of its `keyframe`

# The colors that ImageJ gives a composite's channels, unless the file has its own.
_CHANNEL_COLORS = np.array(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]], np.float32
)
MAX_CHANNEL_COUNT = len(_CHANNEL_COLORS)
_MAX_PADDING_BYTES = 16


class Plane(NamedTuple):
    """One two-dimensional array of pixels."""

    page: Page
    depth_index: int = 0  # within a volume, or within a stack that has only one page header


class Frame(NamedTuple):
    """One image: a single plane, or the channels of a composite with their colors."""

    planes: Sequence[Plane]
    colors: Float[np.ndarray, "C 3"] = _CHANNEL_COLORS


def _is_preview(page: Page) -> bool:
    return page.keyframe.is_reduced or page.keyframe.is_mask


def _is_pyramid_level(page: Page, base: Page) -> bool:
    """Return whether `page` is a tiled `base` at half its size or less, as in slide scans."""
    scale = page.imagewidth / max(base.imagewidth, 1)
    is_proportional = abs(page.imagelength - scale * base.imagelength) <= 2
    return base.is_tiled and page.imagewidth <= -(-base.imagewidth // 2) and is_proportional


def _select_image_pages(pages: Sequence[Page]) -> list[Page]:
    """Return `pages` without previews, masks and pyramid levels."""
    candidates = []
    for page in pages:  # in TIFF/EP, the image is a child of its preview
        children = page.keyframe.pages if _is_preview(page) and page.subifds else None
        candidates += [page, *(children or ())]
    images = [page for page in candidates if not _is_preview(page)]
    if not images:  # every page is marked as reduced, as after extracting a pyramid level
        max_size = max(page.size for page in candidates)
        images = [page for page in candidates if page.size == max_size]
    base = images[0].keyframe
    return [p for p in images if p.keyframe is base or not _is_pyramid_level(p.keyframe, base)]


def _count_stored_planes(tiff: "TiffFile") -> int:
    """Return how many planes of the first page's size fit from its data to the end of the file."""
    page = tiff.pages.first
    if not page.is_final or not page.nbytes:
        return 1
    return (tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes


def _list_planes(tiff: "TiffFile", pages: Sequence[Page]) -> list[Plane]:
    first = tiff.pages.first
    if len(tiff.pages) == 1 and first.imagedepth == 1 and (limit := _count_stored_planes(tiff)) > 1:
        # ImageJ above 4 GB, MetaMorph and tifffile store further planes with no headers.
        count = min(tiff.series[0].size // first.size, limit + 1)
        if count > 1:
            return [Plane(first, index) for index in range(count)]
    return [
        Plane(page, index)
        for page in _select_image_pages(pages)
        for index in range(min(page.keyframe.imagedepth, tiff.filehandle.size))
    ]


def _group_imagej_channels(tiff: "TiffFile", planes: Sequence[Plane]) -> list[Frame]:
    """Return the composites of an ImageJ hyperstack, or nothing if it has one channel."""
    metadata = tiff.imagej_metadata or {}
    count = metadata.get("channels", 1)
    is_gray_stack = count > MAX_CHANNEL_COUNT and metadata.get("mode") == "grayscale"
    if count == 1 or is_gray_stack or tiff.pages.first.samplesperpixel > 1:
        return []
    series = tiff.series[0]
    if "C" not in series.axes or math.prod(series.shape[:-2]) != len(planes):
        return []
    indices = np.arange(len(planes)).reshape(series.shape[:-2])
    groups = np.moveaxis(indices, series.axes.index("C"), -1).reshape(-1, count)
    colors: Float[np.ndarray, "C 3"] = _CHANNEL_COLORS[:count]
    if len(tables := metadata.get("LUTs", ())) == count:
        colors = np.array([table[:, -1] for table in tables], np.float32) / 255
    return [Frame([planes[index] for index in group], colors) for group in groups]


def _read_ome_colors(pixels: ElementTree.Element) -> Float[np.ndarray, "C 3"]:
    """Return the channels' colors, or ImageJ's defaults unless the file's are all distinct."""
    colors = [channel.get("Color") for channel in pixels.iterfind("{*}Channel")]
    if not any(colors) or len(set(colors)) < int(pixels.attrib["SizeC"]):
        return _CHANNEL_COLORS
    rgba = np.array([int(color or -1) for color in colors])  # signed 32 bits; the default is white
    return ((rgba[:, None] >> np.array([24, 16, 8])) & 255).astype(np.float32) / 255


def _find_own_uuids(root: ElementTree.Element, file_name: str) -> set[str]:
    """Return the UUIDs by which OME-XML may refer to the file that contains it."""
    if uuid := root.get("UUID"):
        return {uuid.strip().lower()}
    names = {
        (element.text or "").strip().lower(): os.path.basename(element.get("FileName", ""))
        for element in root.iterfind(".//{*}TiffData/{*}UUID")
    }
    return {uuid for uuid, name in names.items() if len(names) == 1 or name == file_name}


def _iterate_ome_planes(
    pixels: ElementTree.Element, own_uuids: set[str], page_count: int, samples_per_pixel: int
) -> Iterator[tuple[int, dict[str, int]]]:
    """Yield the page index and the Z, C and T coordinates of each plane that is in this file."""
    axes = pixels.attrib["DimensionOrder"][:1:-1]  # the slowest first
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
    sizes["C"] = max(sizes["C"] // samples_per_pixel, 1)
    shape = tuple(sizes.values())
    for data in pixels.iterfind("{*}TiffData"):
        uuid = data.findtext("{*}UUID")
        if uuid is not None and uuid.strip().lower() not in own_uuids:
            continue
        first_page = int(data.get("IFD", 0))
        count = int(data.get("PlaneCount", 0)) or (1 if "IFD" in data.attrib else page_count)
        start = int(np.ravel_multi_index([int(data.get(f"First{a}", 0)) for a in axes], shape))
        for offset in range(min(count, page_count - first_page, math.prod(shape) - start)):
            coordinates = map(int, np.unravel_index(start + offset, shape))
            yield first_page + offset, dict(zip(axes, coordinates, strict=True))


def _group_ome_channels(tiff: "TiffFile", planes: Sequence[Plane]) -> list[Frame]:
    """Return the frames that OME-XML places in this file, and one for each other plane."""
    root = ElementTree.fromstring(tiff.pages.first.description)
    own_uuids, page_count = _find_own_uuids(root, tiff.filename), len(tiff.pages)
    remaining = {plane.page.treeindex: plane for plane in planes}
    samples_per_pixel, frames = tiff.pages.first.samplesperpixel, []
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        groups = collections.defaultdict[tuple[int, int], dict[int, Plane]](dict)
        for index, position in _iterate_ome_planes(
            pixels, own_uuids, page_count, samples_per_pixel
        ):
            plane = remaining.get((index,))
            if plane and plane.page.keyframe.samplesperpixel == 1:
                groups[position["T"], position["Z"]][position["C"]] = remaining.pop((index,))
        colors = _read_ome_colors(pixels)
        frames += [
            Frame([*group.values()], colors.take([*group], 0, mode="wrap"))
            for group in groups.values()
        ]
    if not frames or len(remaining) + sum(len(frame.planes) for frame in frames) < len(planes):
        return []
    frames += [Frame([plane]) for plane in remaining.values()]
    return sorted(frames, key=lambda frame: frame.planes[0].page.treeindex)


def list_frames(tiff: "TiffFile") -> list[Frame]:
    """List the frames of a TIFF without decoding them.

    Args:
      tiff: The open file.

    Returns:
      The frames, in the order of their pages.
    """
    planes, frames = _list_planes(tiff, list(tiff.pages)), []
    if len(planes) > 1 and tiff.pages.first.is_ome:
        try:
            frames = _group_ome_channels(tiff, planes)
        except (ElementTree.ParseError, KeyError, ValueError):
            frames = []  # invalid OME-XML leaves each page an image of its own
    if len(planes) > 1 and not frames:
        frames = _group_imagej_channels(tiff, planes)
    return frames or [Frame([plane]) for plane in planes]


def is_truncated(tiff: "TiffFile") -> bool:
    """Check whether a TIFF lacks pages at its end, which tifffile only logs.

    Args:
      tiff: The open file.

    Returns:
      Whether the last page links to another, or an ImageJ stack ends before its last plane.
    """
    first, size = tiff.pages.first, tiff.tiff.offsetsize
    if len(tiff.pages) == 1 and tiff.is_imagej and first.offset < first.dataoffsets[0]:
        declared_count = (tiff.imagej_metadata or {}).get("images", 1)
        # An editor may save one plane with the stack's description, and then no data follows it.
        trailing_size = tiff.filehandle.size - first.dataoffsets[0] - first.nbytes
        has_more_data = first.is_final and trailing_size > _MAX_PADDING_BYTES
        if has_more_data and _count_stored_planes(tiff) < declared_count:
            return True
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(size))
