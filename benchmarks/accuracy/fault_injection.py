"""Build a photo collection with one directory per class, and inject seeded faults into it."""

import pathlib
import shutil
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.harness.datasets import list_files
from benchmarks.harness.options import Options

# These counts are for a collection of 450 photos.
FAULT_COUNTS = {
    "unreadable": 2,
    "blank": 4,
    "blurry": 6,
    "duplicate": 6,
    "foreign": 6,
    "misfiled": 6,
    "placeholder": 6,
    "screenshot": 4,
}
_IMAGES_PER_CLASS = 150
# The sources of out-of-distribution photos. Changing this list changes every seeded collection.
_FOREIGN_TASKS = "bottle chest_xray commutator juice_bottle magnetic_tile pill screw"
_PAGE_WORDS = "order cart sign in search price menu delivery gift about contact review help"


def _draw_placeholder() -> Image.Image:
    image = Image.new("RGB", (320, 240), "#e8e8e8")
    text, font = "This photo is\nno longer available", ImageFont.load_default(24)
    ImageDraw.Draw(image).text((160, 120), text, "#777", font, "mm")
    return image


def _draw_screenshot(rng: np.random.Generator, photo: Image.Image) -> Image.Image:
    """Return a web page with a title bar, text and a thumbnail of `photo`."""
    image = Image.new("RGB", (640, 400), "white" if rng.random() < 0.7 else "#202428")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 640, int(rng.integers(24, 60))), tuple(rng.integers(0, 256, 3).tolist()))
    for top in range(80, 380, int(rng.integers(18, 40))):
        words = " ".join(rng.choice(_PAGE_WORDS.split(), rng.integers(2, 8)))
        draw.text((20, top), words, "gray", ImageFont.load_default(14))
    image.paste(photo.resize((160, 120)), (int(rng.integers(380, 470)), int(rng.integers(70, 260))))
    return image


def write_faulty_collection(
    options: Options, seed: int, classes: Sequence[str], directory: pathlib.Path
) -> dict[str, str]:
    """Write a collection of flower photos with the faults of `FAULT_COUNTS`.

    Args:
      options: Supplies the data root.
      seed: Determines the faults.
      classes: The flower species.
      directory: The root of the collection, which receives one directory per class.

    Returns:
      The kind of fault of each faulty file, by its path.
    """
    rng, faults = np.random.default_rng(seed), {}
    for name in classes:
        (directory / name).mkdir(parents=True)
        for path in list_files(options, "photos", "flowers", name)[:_IMAGES_PER_CLASS]:
            shutil.copyfile(path, directory / name / path.name)
    originals = iter(rng.permutation(np.array(sorted(directory.glob("*/*")))))
    foreign_paths = np.array(
        [p for task in _FOREIGN_TASKS.split() for p in list_files(options, "photos", task, "train")]
    )
    for index, fault in enumerate(k for k, count in FAULT_COUNTS.items() for _ in range(count)):
        original = next(originals)
        photo, path = Image.open(original).convert("RGB"), original.with_name(f"z{index}.jpg")
        match fault:
            case "unreadable":
                path.write_bytes(original.read_bytes()[: rng.integers(0, 2000)])
            case "blank":
                level = rng.choice([3, 128, 250])
                pixels = rng.normal(level, rng.uniform(0, 2), (photo.height, photo.width))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
            case "blurry":
                photo.filter(ImageFilter.GaussianBlur(rng.uniform(2, 5))).save(path)
                original.unlink()
            case "duplicate":
                size = np.round(np.array(photo.size) * rng.choice([0.5, 0.75, 1])).astype(int)
                photo.resize(tuple(size.tolist())).save(path, quality=int(rng.integers(50, 95)))
            case "foreign":
                foreign_photo = Image.open(rng.choice(foreign_paths))
                foreign_photo.thumbnail((300, 300))
                foreign_photo.save(path)
            case "misfiled":
                other_classes = [name for name in classes if name != original.parent.name]
                path = original.rename(directory / str(rng.choice(other_classes)) / path.name)
            case "placeholder":
                _draw_placeholder().save(path)
            case "screenshot":
                _draw_screenshot(rng, photo).save(path)
        faults[str(path)] = fault
    return faults
