import pathlib

import pytest

import debias_vae
from debias_vae.inference.drift import BatchStatistics, build_warnings
from tests import compatibility


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"images": 24, "anomalous": 5, "lower_bin": 2}, []),
        ({"images": 24, "anomalous": 5, "lower_bin": 19}, []),
        ({"images": 24, "anomalous": 23}, ["Hardly any"]),
        ({"images": 500, "anomalous": 50, "lower_bin": 380, "upper_bin": 10}, ["The images"]),
        ({"images": 500, "anomalous": 300, "lower_bin": 100, "upper_bin": 90}, []),
    ],
)
def test_a_warning_claims_only_what_the_counts_show(counts, expected):
    detector = debias_vae.load(pathlib.Path(compatibility.__file__).parent / "fixtures/version_2")
    assert [
        text[:10] for text in build_warnings(detector.state, BatchStatistics(**counts))
    ] == expected
