import numpy as np
from PIL import Image

from debias_vae.quality import filters
from tests.support.images import read_images, write_pngs


def test_masks_beside_their_images_are_excluded(images, tmp_path):
    for index, path in enumerate(write_pngs(tmp_path, images["fashion_train"][:50])):
        mask = np.zeros((28, 28), np.uint8)
        mask[5 : 5 + index % 9, 5:12] = 255
        Image.fromarray(mask).save(path.with_stem(f"{path.stem}_mask"))
    Image.fromarray(images["fashion_train"][50]).save(tmp_path / "diving_mask.png")
    batch = read_images(tmp_path)
    expected = [name.endswith("mask.png") and "diving" not in name for name in batch.ids]
    assert (filters.find_blanks_and_masks(batch) == filters.MASK).tolist() == expected
