"""Name overlay files, and tell them from the user's images. Masks are stored as overlays are.

An overlay is `NAME_DIGEST.png`. DIGEST is a hash of the input followed by a checksum of the name,
so a listing recognizes overlays without opening them. Before a file is replaced or deleted, a text
chunk in it must also confirm that it is an overlay.
"""

import contextlib
import hashlib
import os
import re
import unicodedata
import zlib
from pathlib import Path

SOURCE_KEYWORD = "debias_vae.source"  # of the PNG text chunk, which holds a digest of the source

_NAME_PATTERN = re.compile(r"(.*)_([0-9a-f]{12})([0-9a-f]{8})\.png", re.DOTALL)
_TEXT_CHUNK_PATTERN = re.compile(rb"tEXt%b\0(\w{12})" % SOURCE_KEYWORD.encode())
_HEADER_SIZE, _MAX_STEM_BYTES = 128, 120


def compute_digest(key: bytes) -> str:
    """Hash the identity of an image or a source.

    Args:
        key: Any bytes.

    Returns:
        Twelve hexadecimal digits.
    """
    return hashlib.sha256(key).hexdigest()[:12]


def _compute_checksum(stem: str, digest: str) -> str:
    text = unicodedata.normalize("NFC", f"overlay {stem} {digest}")
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def build_stem(image_id: str | int) -> str:
    """Derive the NAME of an overlay.

    Args:
        image_id: The `id` of the input.

    Returns:
        The input's file name without its suffix, in letters, digits, `-` and `_`.
    """
    name = re.sub(r"\.\w+(?=(#\d+)?$)", "", os.path.basename(str(image_id)))
    stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", name))
    return stem.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").lstrip("-_") or "image"


def build_name(image_id: str | int, key: bytes) -> str:
    """Name the overlay of an image.

    Args:
        image_id: The `id` of the input.
        key: Bytes that differ between any two inputs with the same file name.

    Returns:
        The file name.
    """
    stem, digest = build_stem(image_id), compute_digest(key)
    return f"{stem}_{digest}{_compute_checksum(stem, digest)}.png"


def parse_stem(path: str) -> str | None:
    """Recognize an overlay by its file name.

    Args:
        path: Any path or file name.

    Returns:
        The NAME part, or None if `build_name` did not produce the file name.
    """
    match = _NAME_PATTERN.fullmatch(os.path.basename(path))
    return match[1] if match and match[3] == _compute_checksum(match[1], match[2]) else None


def read_source_digest(path: Path) -> str | None:
    """Read which source an overlay was drawn for.

    Args:
        path: A file with an overlay's name.

    Returns:
        The source's digest, or None if the file is not an overlay as it was written.
    """
    if path.is_file() and not path.is_symlink():
        with contextlib.suppress(OSError), path.open("rb") as file:
            if match := _TEXT_CHUNK_PATTERN.search(file.read(_HEADER_SIZE)):
                return match[1].decode()
    return None
