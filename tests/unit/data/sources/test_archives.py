"""Zip and tar archives."""

import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from debias_vae import UserError
from tests.support.images import read_images


def test_damaged_archives_and_missing_directories_raise(tmp_path, paths):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "d")
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "a.tgz").read_bytes()[:9000])
    (tmp_path / "text.zip").write_text("hello")
    for name in ("cut.tgz", "text.zip"):
        with pytest.raises(UserError, match="damaged or truncated"):
            read_images(tmp_path / name)
    with pytest.raises(UserError, match="does not exist"):
        read_images([tmp_path / "d", tmp_path / "typo"])


def encode_tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


DAMAGE = {
    "cut in a header": lambda data, offset: data[: offset + 100],
    "cut before a header": lambda data, offset: data[:offset],
    "cut in a member": lambda data, offset: data[: offset + 600],
    "bad checksum": lambda data, offset: data[:offset] + b"?" + data[offset + 1 :],
    "zeroed header": lambda data, offset: data[:offset] + bytes(512) + data[offset + 512 :],
    "concatenated": lambda data, _: data + data,
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tar_raises_instead_of_ending_early(tmp_path, paths, compress, damage):
    data = encode_tar({path.name: path.read_bytes() for path in paths[:9]})
    (archive := tmp_path / "a.tar").write_bytes(compress(data))
    assert read_images(archive).readable.tolist() == [True] * 9
    archive.write_bytes(compress(DAMAGE[damage](data, data.index(b"0005.png"))))
    with pytest.raises(UserError, match=r"a\.tar is damaged or truncated"):
        read_images(archive)


def test_members_without_a_suffix_are_recognized_by_signature(tmp_path, paths):
    image = paths[0].read_bytes()
    members = {"CD/1.2.840.1": image, "CD/IM0001": image, "CD/README": b"text"}
    (tmp_path / "a.tgz").write_bytes(gzip.compress(encode_tar(members)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    for path in (tmp_path / "a.tgz", tmp_path / "a.zip"):
        actual = read_images(path)
        assert actual.ids.tolist() == [f"{path}/CD/1.2.840.1", f"{path}/CD/IM0001"]
        assert actual.readable.all()


@pytest.mark.parametrize("offset", [6, 29, 33], ids=["version", "name length", "comment length"])
def test_a_damaged_zip_directory_raises_instead_of_ending_early(tmp_path, offset):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name in ("a.png", "b.png", "c.png"):
            archive.writestr(name, b"")
    data = bytearray(path.read_bytes())
    data[data.index(b"b.png", data.index(b"PK\1\2")) - 46 + offset] ^= 0x80
    path.write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        read_images(path)


def test_a_tar_with_a_zeroed_long_name_raises(tmp_path):
    with tarfile.open(path := tmp_path / "a.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for name in ("a.png", "b" * 120 + ".png"):
            archive.addfile(tarfile.TarInfo(name))
    data = path.read_bytes()
    path.write_bytes(data[:1024] + bytes(512) + data[1536:])
    with pytest.raises(UserError, match="has no name"):
        read_images(path)
