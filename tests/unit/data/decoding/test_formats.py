"""One image gives the same pixels in every format."""

import io
import struct
import zlib

import imagecodecs
import jax.numpy as jnp
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image, PngImagePlugin

from tests.support.image_files import (
    ALPHA,
    GRAY,
    ON_WHITE,
    RGB,
    encode_dicom,
    encode_image,
    encode_tiff,
    make_smooth_image,
    quantize,
)
from tests.support.images import read_images


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        *((f"a.{s}", "RGB", {}, 0) for s in ("png", "TIFF", "bmp", "ppm", "jp2")),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.gif", "RGB", {}, 0.02),
        ("a.JPG", "RGB", {"quality": 95, "progressive": True}, 0.02),
        ("a.jpeg", "CMYK", {"quality": 95}, 0.02),
        ("a.avif", "RGB", {"quality": 95}, 0.02),
        ("a.heic", "RGB", {"quality": 95}, 0.02),
        ("png_named.jpg", "RGB", {"format": "PNG"}, 0),
    ],
)
def test_formats(tmp_path, name, mode, options, tolerance):
    pillow_heif.register_heif_opener()
    make_smooth_image().convert(mode).save(tmp_path / name, **options)
    batch = read_images(tmp_path / name)
    assert (
        np.abs(batch.pixels - read_images(np.asarray(make_smooth_image())).pixels).mean()
        <= tolerance
    )
    assert batch.sizes.tolist() == [[60, 90]]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation(tmp_path, suffix, orientation):
    transposes = Image.Transpose
    inverses = [
        transposes.FLIP_LEFT_RIGHT,
        transposes.ROTATE_180,
        transposes.FLIP_TOP_BOTTOM,
        transposes.TRANSPOSE,
    ]
    inverses += [transposes.ROTATE_90, transposes.TRANSVERSE, transposes.ROTATE_270]
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[274] = orientation
    make_smooth_image().transpose(inverses[orientation - 2]).save(path, exif=exif, lossless=True)
    with Image.open(path) as image:
        for batch in (read_images(path), read_images(image)):
            assert_allclose(batch.pixels, read_images(make_smooth_image()).pixels, atol=1e-6)
            assert batch.sizes.tolist() == [[60, 90]]


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_one_image(tmp_path, suffix):
    first, second = Image.new("L", (9, 9), 51), Image.new("L", (9, 9), 200)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second], lossless=True)
    assert_allclose(read_images(tmp_path).pixels, 0.2, atol=1e-6)


def test_a_reduced_jpeg_stays_close_to_a_full_decode(tmp_path):
    make_smooth_image(1203, 1801).save(tmp_path / "a.jpg", quality=95)
    with Image.open(tmp_path / "a.jpg") as image:
        assert_allclose(read_images(tmp_path).pixels, read_images(image).pixels, atol=2.5 / 255)
        assert image.size == (1801, 1203)


def test_each_invalid_file_gets_its_own_error(tmp_path):
    make_smooth_image().save(tmp_path / "good.png")
    make_smooth_image().save(tmp_path / "half.jpg")
    png_bytes, photograph = ((tmp_path / name).read_bytes() for name in ("good.png", "half.jpg"))
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png_bytes[24:29]
    contents = {
        "bomb.png": png_bytes[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + png_bytes[33:],
        "empty.png": b"",
        "half.jpg": photograph[: len(photograph) // 2],
        "half.png": png_bytes[: len(png_bytes) // 2],
        "page.png": b"<html>Not found</html>",
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    tifffile.imwrite(tmp_path / "wide.tif", np.full((8, 8), 300, "f4"))
    expected = ["megapixels", "empty", "", "runcated", "cannot be read", "not an image", "300,300"]
    for error, message in zip(read_images(tmp_path).errors, expected, strict=True):
        assert message in error
        assert bool(message) == bool(error)


def encode_packed_tiff(values, bits):
    """Return a bit-packed TIFF, whose strip is written as bytes before its tags are patched."""
    stream = np.unpackbits(quantize(values, bits).astype(">u2").view("u1")).reshape(-1, 16)
    file = io.BytesIO(encode_tiff(np.packbits(stream[:, -bits:]).reshape(32, -1), metadata=None))
    with tifffile.TiffFile(file, mode="r+") as opened:
        opened.pages[0].tags["ImageWidth"].overwrite(32)
        opened.pages[0].tags["BitsPerSample"].overwrite(bits)
    return file.getvalue()


def encode_jpeg2000(values, bits):
    return imagecodecs.jpeg2k_encode(quantize(values, bits), bitspersample=bits, reversible=True)


def encode_png_with_large_xmp():
    (metadata := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    return encode_image(Image.fromarray(quantize(GRAY, 8)), "PNG", pnginfo=metadata)


def encode_composite(values, **metadata):
    planes = np.moveaxis(quantize(values, 8), 2, 0)
    return encode_tiff(
        planes, imagej=True, metadata={"axes": "CYX", "mode": "composite", **metadata}
    )


RAMPS = [np.outer(color, np.arange(256)).astype("u1") for color in np.eye(3)]


FILES = {
    "white is zero, 16 bits": (
        lambda: encode_tiff(quantize(1 - GRAY, 16), photometric="miniswhite"),
        GRAY,
    ),
    "white is zero, float": (
        lambda: encode_tiff((1 - GRAY).astype("f4"), photometric="miniswhite"),
        GRAY,
    ),
    "fax": (
        lambda: encode_image(Image.fromarray(GRAY > 0.5), "TIFF", compression="group4"),
        GRAY > 0.5,
    ),
    **{f"{n}-bit TIFF": (lambda n=n: encode_packed_tiff(GRAY, n), GRAY) for n in (10, 12, 14)},
    **{f"{n}-bit JPEG 2000": (lambda n=n: encode_jpeg2000(RGB, n), RGB) for n in (10, 12, 16)},
    "JPEG 2000 with alpha": (lambda: encode_jpeg2000(np.dstack([RGB, ALPHA]), 12), ON_WHITE),
    **{
        f"{t} TIFF": (lambda t=t: encode_tiff(RGB.astype(t), photometric="rgb"), RGB)
        for t in ("f2", "f4", "f8")
    },
    "int32 TIFF": (lambda: encode_tiff(quantize(GRAY, 8).astype("i4")), GRAY),
    "int8 TIFF": (lambda: encode_tiff(quantize(GRAY * 0.49, 8).astype("i1")), GRAY * 0.49),
    "mode I": (lambda: Image.fromarray(quantize(GRAY, 8).astype("i4")), GRAY),
    "premultiplied": (
        lambda: encode_tiff(
            quantize(np.dstack([RGB * ALPHA, ALPHA]), 16), photometric="rgb", extrasamples=[1]
        ),
        ON_WHITE,
    ),
    "gray with alpha": (
        lambda: encode_tiff(
            quantize(np.dstack([GRAY, ALPHA]), 16), photometric="minisblack", extrasamples=[2]
        ),
        GRAY[..., None] * ALPHA + 1 - ALPHA,
    ),
    "composite": (lambda: encode_composite(RGB), RGB),
    "composite with its own colors": (
        lambda: encode_composite(RGB[..., ::-1], LUTs=RAMPS[::-1]),
        RGB,
    ),
    "composite of two": (lambda: encode_composite(RGB[..., :2]), RGB * [1, 1, 0]),
    "CMYK TIFF": (lambda: encode_image(make_smooth_image(32, 32).convert("CMYK"), "TIFF"), RGB),
    "palette TIFF": (
        lambda: encode_image(Image.fromarray(quantize(GRAY, 8)).convert("P"), "TIFF"),
        GRAY,
    ),
    "large XMP": (encode_png_with_large_xmp, GRAY),
    "bfloat16": (lambda: jnp.asarray(GRAY, jnp.bfloat16), GRAY),
    "DICOM": (lambda: encode_dicom(quantize(GRAY, 12)), GRAY),
    "inverted DICOM": (lambda: encode_dicom(quantize(1 - GRAY, 12), "MONOCHROME1"), GRAY),
}


@pytest.mark.parametrize("name", FILES)
def test_scientific_formats(name):
    build_input, expected = FILES[name]
    batch = read_images(build_input())
    assert batch.errors.tolist() == [""]
    assert_allclose(*np.broadcast_arrays(batch.pixels[0], np.atleast_3d(expected)), atol=0.004)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_corrupt_metadata_is_ignored(kind):
    broken = {"exif": b"Exif\0\0XX*\0broken"} if kind != "TIFF" else {"compression": "jpeg"}
    batch = read_images(
        encode_image(
            make_smooth_image(32, 32), kind, quality=95, icc_profile=b"\xff" * 36, **broken
        )
    )
    assert np.abs(batch.pixels[0] - RGB).mean() < 0.03


def test_a_heic_is_not_read_as_its_thumbnail():
    pillow_heif.register_heif_opener()
    photograph = make_smooth_image(600, 900)
    data = [encode_image(photograph, "HEIF", quality=90, thumbnails=sizes) for sizes in ([], [256])]
    assert len(data[1]) > len(data[0])
    assert (read_images(data[0]).pixels == read_images(data[1]).pixels).all()


@pytest.mark.parametrize("bits", [8, 16])
def test_cmyk_jpeg2000(bits):
    cmyk = quantize(np.full((32, 32, 4), [55, 155, 225, 0]) / 255, bits)
    data = imagecodecs.jpeg2k_encode(cmyk, codecformat="jp2", colorspace="cmyk", reversible=True)
    # Not every OpenJPEG writes the enumerated color space, 12.
    start = data.index(b"colr") + 7
    data = data[:start] + (12).to_bytes(4) + data[start + 4 :]
    assert_allclose(255 * read_images(data).pixels[0, 9, 9], [200, 100, 30], atol=1e-3)
