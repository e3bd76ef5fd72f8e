"""Directory listing."""

import os

import pytest
from PIL import Image

from debias_vae import UserError
from debias_vae.data import sources
from tests.support.image_sources import GRAY
from tests.support.images import read_images, write_pngs


def test_hidden_files_special_files_and_links(tmp_path):
    root, unusual_names = (
        tmp_path / "root",
        ["=1+1.png", "a b/é'\",.PNG", os.fsdecode(b"caf\xe9.png"), "run/mine.png", "z.Jpg"],
    )
    ignored = [
        ".hidden.png",
        "__MACOSX/x.png",
        "run/histograms.png",
        "notes.md",
        "run/debias_vae.json",
    ]
    for name in [*unusual_names, *ignored, "../outside/far.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(root / name, "PNG")
    links = {"a b/loop": "..", "up": "..", "0": "a b", "copy.png": "z.Jpg", "dead.png": "gone.png"}
    for name, target in {**links, "out": "../outside", "out2": "../outside"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.png")
    actual = read_images(root)
    linked = ["0/é'\",.PNG", "copy.png", "dead.png", "out/far.png", "out2/far.png"]
    assert actual.ids.tolist() == sorted(str(root / name) for name in [*unusual_names, *linked])
    assert actual.ids[~actual.readable].tolist() == [str(root / "dead.png")]
    counts = {"hidden": 2, "non-image": 2, "workdir's own": 1, "repeated link": 3}
    assert sources.open_source(root, 32).skipped_counts == counts


def test_each_link_in_class_directories_gets_a_row(tmp_path, paths):
    names = ["cat/a.png", "cat/b.png", "dog/a.png"]
    for name in names:
        (link := tmp_path / "classes" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(paths[0])
    expected = [str(tmp_path / "classes" / name) for name in names]
    assert read_images(tmp_path / "classes").ids.tolist() == expected


def test_directories_that_all_link_to_each_other_are_listed_quickly(tmp_path):
    for index in range(12):
        write_pngs(tmp_path / str(index), GRAY[:1])
        for other in range(12):
            (tmp_path / str(index) / f"to{other}").symlink_to(f"../{other}")
    assert sources.open_source(tmp_path).length == 12 + 12 * 11


def test_images_without_a_suffix_are_recognized_by_signature(tmp_path, paths):
    paths[0].rename(tmp_path / "6F3A1B")
    (tmp_path / "README").write_text("no image")
    for source in (tmp_path, tmp_path / "[6R]*"):
        assert read_images(source).ids[0] == str(tmp_path / "6F3A1B")
        assert sources.open_source(source).skipped_counts == {"non-image": 1}


def test_the_root_of_an_mvtec_category_or_dataset_is_no_training_source(tmp_path):
    root = tmp_path / "mvtec[1]"
    for name in ("bottle/train/good", "bottle/test/crack", "pill/train/good", "pill/test/good"):
        write_pngs(root / name, GRAY[:1])
    write_pngs(tmp_path / "own/train/good", GRAY[:1])
    for images in (root, root / "bottle", f"{root}/bottle/", [tmp_path / "own", root / "bottle"]):
        with pytest.raises(UserError) as raised:
            sources.validate_training_source(images)
        assert str(raised.value).endswith(f"{root}/bottle/train/good.")
    for images in (root / "bottle/train", tmp_path / "own", GRAY, list(GRAY), "noise"):
        sources.validate_training_source(images)
