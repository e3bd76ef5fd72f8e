"""Text files of paths."""

import pytest
from numpy.testing import assert_allclose
from PIL import Image

from debias_vae import UserError
from tests.support.image_sources import GRAY
from tests.support.images import read_images, write_pngs


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("d/é 1.png\nd/b,c.png\n", "utf-8"),
        ("d\\é 1.png\r\n\r\n.\\d\\b,c.png\r\n", "utf-16"),
        ('path\r\nd/é 1.png,,\r\n"d/b,c.png",,\r\n,,\r\n', "utf-8-sig"),
        ("./d\n./d/é 1.png\n./d/b,c.png\n", "utf-8"),
        ("./d/é 1.png\0./d/b,c.png\0", "utf-8"),
        ("# today's\r  d/é 1.png\t\rd/b,c.png ", "utf-8"),
    ],
)
def test_path_lists(tmp_path, text, encoding):
    (tmp_path / "d").mkdir()
    for name, image in zip(["é 1.png", "b,c.png"], GRAY, strict=False):
        Image.fromarray(image).save(tmp_path / "d" / name, "PNG")
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert_allclose(read_images(tmp_path / "list.txt").pixels, read_images(GRAY[:2]).pixels)


def test_missing_and_ambiguous_paths(tmp_path, monkeypatch):
    write_pngs(tmp_path / "here", GRAY[:1])
    write_pngs(tmp_path, GRAY[:1])
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "list.txt").write_text("gone.png")
    assert "does not exist" in read_images(tmp_path / "list.txt").errors[0]
    (tmp_path / "list.txt").write_text("0000.png")
    with pytest.raises(UserError, match=r"Line 1 .* could mean"):
        read_images(tmp_path / "list.txt")


def test_every_file_that_a_list_names_gets_a_row(tmp_path):
    names = [".cache/a.png", "b.photo", "notes.md"]
    (tmp_path / ".cache").mkdir()
    for name in names[:2]:
        Image.fromarray(GRAY[0]).save(tmp_path / name, "PNG")
    (tmp_path / "notes.md").write_text("hello")
    (tmp_path / "list.txt").write_text("\n".join(names))
    assert read_images(tmp_path / "list.txt").readable.tolist() == [True, True, False]
