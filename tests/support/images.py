"""Create, write and read test images."""

import numpy as np
from PIL import Image


def read_images(images, size=32, **options):
    """Read all images of a source as one batch."""
    from debias_vae.data import batch, loader, sources, views

    decode_options = views.DecodeOptions((views.SquareView(size),), **options)
    return batch.concatenate_batches(
        list(loader.read_batches(sources.open_source(images, size), decode_options))
    )


def write_pngs(directory, images):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:04}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


def make_product_images(count, seed=0, shape=(112, 112)):
    """Synthesize product photos: one pattern, with varying gain, block noise and pixel noise."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape)
    pattern = 110 + 40 * np.sin(x / 7) * np.cos(y / 11)
    block_noise = rng.normal(0, 6, (count, shape[0] // 4, shape[1] // 4)).repeat(4, 1).repeat(4, 2)
    gray = (
        pattern * rng.uniform(0.9, 1.1, (count, 1, 1))
        + block_noise
        + rng.normal(0, 2, block_noise.shape)
    )
    return (gray[..., None] * [1.2, 1.0, 0.7]).clip(0, 255).astype(np.uint8)


def add_defect(images, top=70, left=14):
    defective = images.copy()
    defective[:, top : top + 14, left : left + 14] = [20, 20, 120]
    return defective
