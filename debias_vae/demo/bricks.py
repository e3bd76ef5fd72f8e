"""Sample photos for trying the backbone. They require scikit-image, for its brick wall photo.

That photo is from CC0Textures (CC0). The samples are random crops of it, with synthetic defects.
"""

import pathlib

import numpy as np
from PIL import Image, ImageDraw

_CROP_SIZE = 160


def write(directory: str | pathlib.Path, count: int = 120) -> tuple[pathlib.Path, pathlib.Path]:
    """Write a training set and a test set of 320×320 PNG files.

    Args:
      directory: the parent of both sets, which is created if it is missing.
      count: the number of training images.

    Returns:
      The paths of `good/`, with `count` inliers, and of `today/`, with 12 images of which three
      have a defect.
    """
    import skimage.data

    rng, wall = np.random.default_rng(0), skimage.data.brick()

    def sample_crop() -> Image.Image:
        top, left = (rng.integers(0, length - _CROP_SIZE + 1) for length in wall.shape)
        return Image.fromarray(wall[top:, left:][:_CROP_SIZE, :_CROP_SIZE]).resize((320, 320))

    train, test = [sample_crop() for _ in range(count)], [sample_crop() for _ in range(12)]
    ImageDraw.Draw(test[2]).line([(90, 200), (125, 186), (150, 198), (190, 170), (222, 176)], 55, 3)
    ImageDraw.Draw(test[5]).ellipse((205, 70, 236, 96), 45)
    ImageDraw.Draw(test[9]).polygon([(70, 90), (112, 78), (120, 115), (88, 128)], 185)
    subdirectories = pathlib.Path(directory, "good"), pathlib.Path(directory, "today")
    for subdirectory, images in zip(subdirectories, (train, test), strict=True):
        subdirectory.mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(images):
            image.save(subdirectory / f"{index:03}.png")
    return subdirectories
