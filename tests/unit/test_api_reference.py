import pytest

import debias_vae
from docs import generate_api


def test_reference_matches_the_docstrings():
    pytest.importorskip("apache_beam")
    actual = generate_api.PATH.read_text("utf-8")
    assert actual == generate_api.render_reference(), "Run python -m docs.generate_api."


def test_reference_covers_every_exported_name():
    text = generate_api.PATH.read_text("utf-8")
    names = set(debias_vae.__all__) - {"Config"}  # `train --help` lists its fields
    assert {name for name in names if f"`debias_vae.{name}`" not in text} == set()
