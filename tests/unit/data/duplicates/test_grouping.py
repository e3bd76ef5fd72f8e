import numpy as np
import pytest
from PIL import Image

from debias_vae import Config
from debias_vae.data.duplicates import grouping
from tests.support.pictures import crop_image, draw_part, draw_scene, read_dataset, shoot_again


def find_groups(images, **changes):
    config, dataset = Config(backbone="none", **changes), read_dataset(images)
    groups = grouping.find_groups(np.random.default_rng(0), config, dataset)
    return np.unique(groups, return_inverse=True)[1]


def test_independent_small_images_stay_in_separate_groups(images):
    assert len(set(find_groups(images["fashion_train"][:500]))) > 470


@pytest.mark.parametrize("draw", [draw_scene, draw_part])
def test_copies_and_bursts_are_grouped_but_different_parts_are_not(draw):
    rng, photos = np.random.default_rng(0), [draw(seed) for seed in range(16)]
    transforms = [
        lambda x: x,
        lambda x: x.rotate(90, expand=True),
        lambda x: x.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda x: x.rotate(37, Image.Resampling.BILINEAR),
        lambda x: crop_image(x, 0.1, 0),
        lambda x: crop_image(x, 0.05, 0.2, 0.75),
        lambda x: x.resize((100, 100)),
        lambda x: shoot_again(rng, x),
    ]
    copies = [transform(photo) for transform, photo in zip(transforms, photos, strict=False)]
    assert find_groups(photos + copies).tolist() == [*range(16), *range(8)]


def test_turned_small_images_are_grouped_unless_variants_are_disabled(images):
    turned = np.array([np.rot90(x, k) for x in images["fashion_train"][:30] for k in range(4)])
    assert find_groups(turned).tolist() == np.arange(30).repeat(4).tolist()
    assert len(set(find_groups(turned, group_variants=False))) > 100


def test_a_static_scene_is_not_one_group():
    rng = np.random.default_rng(0)
    assert len(set(find_groups([shoot_again(rng, draw_scene(0)) for _ in range(24)]))) >= 22


def test_consecutive_video_frames_are_grouped():
    frames = []
    for seed in range(4):
        for step in range(6):
            frames.append(draw_scene(seed))
            frames[-1].paste(draw_scene(9 + seed, (44, 44)), (10 + 5 * step, 40))
    groups = find_groups(frames).reshape(4, 6)
    assert len(np.unique(groups)) <= 6 and (groups[1:, 0] != groups[:-1, -1]).all()
