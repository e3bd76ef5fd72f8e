"""Synthesize photos with fine detail, and copies of them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from debias_vae import Config
from debias_vae.auditing import findings
from debias_vae.data import datasets, sources
from debias_vae.data.duplicates import copies, search, verification
from debias_vae.quality import checks


def read_dataset(images):
    return datasets.read_dataset(sources.open_source(images), Config(), 1)


def find_issues(images, classes=None):
    """Return the audit's findings without a backbone, and train nothing."""
    dataset = read_dataset(images)
    scenes = search.find_scenes(dataset, Config(), verification.SAME_SMALL_PICTURE)
    duplicates = copies.find_copies(dataset, Config(), scenes)
    statistics = checks.compute_sharpness_statistics(dataset.images.pixels)
    classes = np.full(len(duplicates.groups), -1) if classes is None else np.array(classes)
    return findings.find_issues(dataset, duplicates, statistics, None, classes, 0.05)


def draw_texture(rng, shape, sigma):
    texture = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return texture / texture.std()


def draw_scene(seed, shape=(120, 150)):
    """Return a color photo that shares nothing with those of other seeds."""
    rng = np.random.default_rng(seed)
    colors = np.dstack([draw_texture(rng, shape, 12) for _ in range(3)])
    detail = 20 * draw_texture(rng, shape, 4) + 8 * draw_texture(rng, shape, 1.5)
    return Image.fromarray((125 + 20 * colors + detail[..., None]).clip(0, 255).astype(np.uint8))


def draw_part(seed, size=128):
    """Return a photo of one product, whose parts differ only in their surface texture."""
    y, x = np.indices((size, size)) / size
    shape = (np.hypot(x - 0.5, y - 0.5) < 0.4) * 1.0 - 0.5 * (np.hypot(x - 0.4, y - 0.35) < 0.1)
    texture = 4 * draw_texture(np.random.default_rng(seed), shape.shape, 1.5)
    return Image.fromarray((40 + shape * (140 + texture)).astype(np.uint8))


def draw_form(number):
    """Return a form of one layout, with `number` filled in."""
    image = Image.new("L", (420, 560), 255)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for row, name in enumerate(["Name", "Street", "City", "Account", "Date", "Amount"]):
        draw.text((30 + 9 * row, 44 + 80 * row), name, 0, font)
        draw.rectangle((30 + 9 * row, 60 + 80 * row, 380 - 25 * row, 95 + 80 * row), outline=0)
    draw.text((90, 470), str(number), 0, font)
    return image


def crop_image(image, left, top, fraction=0.9):
    box = np.array([left, top, left + fraction, top + fraction]) * np.tile(image.size, 2)
    return image.crop(tuple(box.round().astype(int).tolist()))


def shoot_again(rng, image, max_shift=0.02):
    """Return another frame of a burst: shifted, with another exposure and sensor noise."""
    x = np.atleast_3d(image).astype(float)
    shifts = [*rng.uniform(-max_shift, max_shift, 2) * x.shape[:2], 0]
    x = ndimage.shift(x, shifts, order=1, mode="nearest") * rng.uniform(0.8, 1.1)
    return Image.fromarray((x + rng.normal(0, 3, x.shape)).clip(0, 255).astype(np.uint8).squeeze())
