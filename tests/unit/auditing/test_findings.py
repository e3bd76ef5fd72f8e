import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from tests.support.images import write_pngs
from tests.support.pictures import (
    crop_image,
    draw_form,
    draw_part,
    draw_scene,
    find_issues,
    read_dataset,
)


def save_images(directory, images, suffix="png", **options):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:02}.{suffix}" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        image.save(path, **options)
    return paths


def add_spot(image, index, color):
    spotted = image.copy()
    ImageDraw.Draw(spotted).rectangle((20 + 25 * index, 50, 25 + 25 * index, 55), color)
    return spotted


def rotate_hue(image):
    luma, blue, red = image.convert("YCbCr").split()
    return Image.merge("YCbCr", (luma, red, blue)).convert("RGB")


@pytest.mark.parametrize(
    "draw_images",
    [
        lambda: [draw_part(seed) for seed in range(6)],
        lambda: [draw_form(number) for number in (104250, 104256, 104350, 704250)],
        lambda: [draw_scene(0), *(add_spot(draw_scene(0), i, "#444") for i in range(3))],
        lambda: [draw_scene(0), rotate_hue(draw_scene(0)), draw_scene(1)],
    ],
    ids=["parts", "forms", "defects", "hues"],
)
def test_different_pictures_are_not_duplicates(draw_images, tmp_path):
    paths = save_images(tmp_path, draw_images(), "jpg", quality=85)
    assert find_issues(tmp_path).representative.tolist() == [*range(len(paths))]


def test_the_original_is_kept_although_its_copies_sort_first(tmp_path):
    edits = [
        lambda x: x,
        lambda x: x.resize((75, 60)),
        lambda x: x.convert("L"),
        ImageOps.mirror,
        lambda x: x.rotate(270, expand=True),
        lambda x: crop_image(x, 0.1, 0.02),
        lambda x: x.rotate(12, Image.Resampling.BICUBIC),
    ]
    originals = [draw_scene(seed) for seed in range(len(edits))]
    save_images(tmp_path / "originals", originals, "jpg", quality=95)
    edited = [edit(x) for edit, x in zip(edits, originals, strict=True)]
    save_images(tmp_path / "cache", edited, "jpg", quality=60)
    result = find_issues(tmp_path)
    assert result.representative.tolist() == 2 * [*range(7, 14)]
    assert result.issue.tolist() == 7 * ["duplicate"] + 7 * [""]


def test_a_thumbnail_does_not_join_two_pictures_that_differ_in_detail(tmp_path):
    clean = draw_scene(0, (200, 200))
    (defective := clean.copy()).paste("#555", (90, 90, 93, 93))
    save_images(tmp_path, [clean.resize((40, 40)), clean, defective, draw_scene(1), draw_scene(2)])
    representatives = find_issues(tmp_path).representative
    assert representatives[1:].tolist() == [1, 2, 3, 4] and representatives[0] in (1, 2)


def test_a_file_is_not_a_duplicate_of_itself_or_of_a_link_to_it(images, tmp_path):
    paths = write_pngs(tmp_path / "files", images["fashion_train"][:20])
    (tmp_path / "alias").symlink_to("files")
    (tmp_path / "link.png").symlink_to("files/0002.png")
    repeated = [paths[0], tmp_path / "alias/0001.png", tmp_path / "link.png"]
    result = find_issues([*map(str, repeated + paths)])
    assert np.flatnonzero(result.issue != "").tolist() == [2]
    assert result.representative[2] == 5


@pytest.mark.parametrize("link", [shutil.copy, lambda target, path: path.symlink_to(target)])
def test_the_copy_whose_label_fits_is_kept(images, tmp_path, link):
    pool = write_pngs(tmp_path / "pool", [*images["fashion_train"][:15], *images["mnist"][:15]])
    entries = [("a", i) for i in [*range(15), 20]] + [("b", i) for i in [3, *range(15, 30)]]
    for label, index in entries:
        (tmp_path / "classes" / label).mkdir(parents=True, exist_ok=True)
        link(pool[index], tmp_path / "classes" / label / pool[index].name)
    result = find_issues(tmp_path / "classes", np.repeat([0, 1], 16))
    flagged = np.flatnonzero(result.is_removable)
    assert [entries[index] for index in flagged] == [("a", 20), ("b", 3)]
    assert [entries[index] for index in result.representative[flagged]] == [("b", 20), ("a", 3)]
    assert set(result.issue[flagged]) == {"misfiled"}
    assert result.suggested_class[flagged].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("names", "is_one_source", "expected"),
    [
        (("train2017", "val2017"), True, "train2017 and val2017"),
        (("bus", "train"), True, ""),
        (("monday", "tuesday"), False, "{0}/monday and {0}/tuesday"),
    ],
)
def test_copies_across_splits_are_leakage(images, tmp_path, names, is_one_source, expected):
    root, x = tmp_path / "test", images["fashion_train"]
    write_pngs(root / names[0], [x[0], x[1], *x[1:9]])
    write_pngs(root / names[1], [x[0], *x[9:18]])
    leakage = find_issues(root if is_one_source else [root / name for name in names]).leakage
    assert leakage.tolist() == 2 * [expected.format(root), *9 * [""]]


def test_white_drawings_on_a_transparent_background_have_no_issue(images, tmp_path):
    drawings = [np.dstack([np.full_like(x, 255), x]) for x in images["mnist"][::50][:20]]
    write_pngs(tmp_path, drawings)
    assert set(find_issues(tmp_path).issue) == {""}


def test_degenerate_images_do_not_stop_the_search(tmp_path):
    sizes = [(1, 1), (2, 1), (128, 128), (100, 130), (5000, 2)]
    strip = draw_scene(0, (3, 4000))
    images = [*(Image.new("L", size, 9) for size in sizes), strip, ImageOps.mirror(strip)]
    save_images(tmp_path, [*images, *map(draw_scene, range(4))])
    assert len(read_dataset(tmp_path).source_indices) == 11
    assert find_issues(tmp_path).issue[:5].tolist() == 5 * ["blank"]
