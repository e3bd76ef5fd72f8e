"""Locate the repository and the optional shared data."""

import pathlib

import pytest

ROOT = pathlib.Path(__file__).parents[2]


def require_shared_data(path):
    shared_path = ROOT.parent / "shared" / path
    if not shared_path.exists():
        pytest.skip(f"needs ../shared/{path}")
    return shared_path
