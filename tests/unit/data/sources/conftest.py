"""Fixtures for the tests of sources."""

import pytest

from tests.support.image_sources import GRAY
from tests.support.images import write_pngs


@pytest.fixture
def paths(tmp_path):
    return write_pngs(tmp_path / "d", GRAY[:40])
