"""The recall and the false matches of the duplicate search."""

import io
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.harness.datasets import list_files, load_dataset
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Row, Rows, Section, Table
from debias_vae import Config
from debias_vae.data import datasets, sources
from debias_vae.data.duplicates import copies, grouping, search, verification

type Edit = Callable[[np.random.Generator, Image.Image], bytes]

# The audit's limits were tuned on bottles, pills, daisies, commutators, other forms, and the first
# 2,500 training images of MNIST, Fashion-MNIST and CIFAR-10. The limit for small images was then
# lowered once, after false duplicates in all of Fashion-MNIST and in SVHN.
_HELD_OUT_TASKS = ("screw", "juice_bottle", "steel_surface", "chest_xray")
_PRODUCTS = (*_HELD_OUT_TASKS[:3], "bottle", "pill", "commutator", "magnetic_tile", "circuit_board")
_SMALL_DATASETS = ("emnist_letters", "kmnist", "svhn")
_PHOTO_COUNT, _SMALL_IMAGE_COUNT = 60, 2000
_COPIES_PER_EDIT = 6


def _encode_jpeg(image: Image.Image, quality: int = 90) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def _crop_image(rng: np.random.Generator, image: Image.Image, fraction: float) -> bytes:
    """Return a window at a random position, with `fraction` of the width and of the height."""
    size = np.round(fraction * np.array(image.size)).astype(int)
    corner = rng.integers(0, image.size - size + 1)
    return _encode_jpeg(image.crop((*corner.tolist(), *(corner + size).tolist())))


def _resize_image(rng: np.random.Generator, image: Image.Image) -> bytes:
    """Return a photo at 30 to 80% of its size, or a small image enlarged two to three times."""
    zoom = rng.uniform(*((0.3, 0.8) if min(image.size) > 96 else (2, 3)))
    size = round(zoom * image.width), round(zoom * image.height)
    return _encode_jpeg(image.resize(size, Image.Resampling(rng.integers(1, 4))))


_EDITS: Mapping[str, Edit] = {
    "Resized": _resize_image,
    "JPEG 40 to 90": lambda rng, x: _encode_jpeg(x, int(rng.integers(40, 91))),
    "Gray": lambda _, x: _encode_jpeg(x.convert("L")),
    "Mirrored": lambda _, x: _encode_jpeg(ImageOps.mirror(x)),
    "Quarter turns": lambda rng, x: _encode_jpeg(x.rotate(90 * rng.integers(1, 4), expand=True)),
    "Cropped 10%": lambda rng, x: _crop_image(rng, x, 0.9),
    "Cropped 30%": lambda rng, x: _crop_image(rng, x, 0.7),
    "Rotated": lambda rng, x: _encode_jpeg(x.rotate(rng.uniform(3, 30), Image.Resampling.BICUBIC)),
}


def _draw_forms() -> list[Image.Image]:
    """Return four forms in each of 15 layouts. Those of one layout differ in one to six numbers."""
    forms, font = [], ImageFont.load_default(15)
    for layout, version in np.ndindex(15, 4):
        rng, form = np.random.default_rng(100 + layout), Image.new("L", (800, 1040), 255)
        draw, changed_count = ImageDraw.Draw(form), 1 + layout % 6
        draw.text((50, 40), f"Application {layout}", 0, ImageFont.load_default(30))
        for row, top in enumerate(range(130, 960, int(rng.integers(60, 110)))):
            left, number = rng.integers(40, 300), rng.integers(10**5, 10**6)
            draw.text((left, top - 20), f"Section {rng.integers(100)}", 0, font)
            draw.rectangle((left, top, left + rng.integers(250, 480), top + 34), outline=0)
            draw.text((left + 9, top + 9), str(number + version * (row < changed_count)), 0, font)
        forms.append(form)
    return forms


def _add_defects(image: Image.Image) -> list[Image.Image]:
    """Return an image, and nine frames that each add one spot, stain or scratch to it."""
    rng, frames = np.random.default_rng(1), [image]
    shapes = ((np.indices((4, 4)), 60), (np.indices((12, 12)), 15), (np.indices((30,))[[0, 0]], 60))
    for (rows, columns), contrast in shapes * 3:
        frame = np.array(image, int)
        top, left = (int(rng.uniform(0.1, 0.8) * side) for side in frame.shape[:2])
        region = frame[top + rows, left + columns]
        frame[top + rows, left + columns] += contrast if region.mean() < 128 else -contrast
        frames.append(Image.fromarray(frame.clip(0, 255).astype(np.uint8)))
    return frames


def _read_dataset(images: sources.Images) -> datasets.Dataset:
    return datasets.read_dataset(sources.open_source(images), Config(), 1)


def _find_copies(images: sources.Images) -> np.ndarray:
    dataset = _read_dataset(images)
    scenes = search.find_scenes(dataset, Config(), verification.SAME_SMALL_PICTURE)
    return copies.find_copies(dataset, Config(), scenes).groups


def _iterate_collections(options: Options) -> Iterator[tuple[str, Sequence[Image.Image]]]:
    for parts in [*((task, "train") for task in _HELD_OUT_TASKS), ("flowers", "tulips")]:
        paths = list_files(options, "photos", *parts)[:_PHOTO_COUNT]
        yield parts[0], [Image.open(path) for path in paths]
    yield "forms", _draw_forms()
    for name in _SMALL_DATASETS:
        images = load_dataset(options, name).test[: options.limit_count(_SMALL_IMAGE_COUNT)]
        yield name, [Image.fromarray(image.squeeze()) for image in images]


def _measure_copies(options: Options) -> Table:
    def measure_collection(name: str, images: Sequence[Image.Image]) -> Row:
        rng, count = np.random.default_rng(0), len(images)
        edits = [edit for edit in _EDITS.values() for _ in range(_COPIES_PER_EDIT)]
        originals = np.resize(rng.permutation(count), len(edits))
        edited = [edit(rng, images[i]) for edit, i in zip(edits, originals, strict=True)]
        groups = _find_copies([*images, *edited])
        found = (groups[count:] == groups[originals]).reshape(len(_EDITS), -1).sum(1)
        return [name, count, *found, count - len(set(groups[:count]))]

    rows = (measure_collection(*collection) for collection in _iterate_collections(options))
    return Table(["Collection", "Images", *_EDITS, "False duplicates"], rows)


def _measure_different(options: Options) -> Table:
    parts = [
        path
        for task in _PRODUCTS
        for kind in ("good", "bad")
        for path in list_files(options, "photos", task, kind)[:3]
    ]
    photos = (Image.open(list_files(options, "photos", t, "good")[0]) for t in _HELD_OUT_TASKS)
    collections: Mapping[str, Sequence[object]] = {
        "Six parts of each of eight products": parts,
        "Forms in 15 layouts, as JPEG 75": [_encode_jpeg(form, 75) for form in _draw_forms()],
        "Frames that differ by one defect": [
            _encode_jpeg(x) for p in photos for x in _add_defects(p)
        ],
    }
    rows = ([name, len(x), len(x) - len(set(_find_copies(x)))] for name, x in collections.items())
    return Table(["Collection", "Images", "False duplicates"], rows)


def _measure_groups(options: Options) -> Table:
    def generate_rows() -> Rows:
        rng, tasks = np.random.default_rng(0), (*_PRODUCTS, "chest_xray", "daisy")
        paths = {task: list_files(options, "photos", task, "train") for task in tasks}
        daisies = [Image.open(path) for path in paths["daisy"][-30:]]
        turned = [_encode_jpeg(x.rotate(90 * k, expand=True)) for x in daisies for k in range(4)]
        collections: dict[str, Sequence[object]] = {
            **paths,
            "30 daisies, four quarter turns": turned,
        }
        for name in ("Rotated", "Cropped 30%"):
            edited = [_EDITS[name](rng, x) for x in daisies for _ in range(4)]
            collections[f"30 daisies, {name.lower()} four times"] = edited
        for name, images in collections.items():
            dataset, start = _read_dataset(images), time.perf_counter()
            group_count = len(set(grouping.find_groups(rng, Config(), dataset)))
            yield [name, len(images), group_count, time.perf_counter() - start]

    return Table(["Training set", "Images", "Groups", "Seconds"], generate_rows())


SECTIONS: Mapping[str, Section] = {
    "copies": _measure_copies,
    "different": _measure_different,
    "groups": _measure_groups,
}
