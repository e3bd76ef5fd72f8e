import dataclasses
import pickle
import re
import shutil

import jax
import numpy as np
import pytest

import debias_vae
from tests.support.paths import ROOT

FIXTURES = ROOT / "tests/compatibility/fixtures"


@pytest.mark.parametrize("name", ["version_1", "version_2"])
def test_saving_copying_and_pickling_keep_the_digest(name, tmp_path):
    detector = debias_vae.load(FIXTURES / name).calibrate(alpha=0.5)
    detector.save(tmp_path / "run")
    shutil.copy(tmp_path / "run/detector.npz", tmp_path / "copy.npz")
    copies = debias_vae.load(tmp_path / "copy.npz"), pickle.loads(pickle.dumps(detector))
    assert re.fullmatch("[0-9a-f]{16}", detector.digest)
    assert [copy.digest for copy in copies] == [detector.digest] * 2


def test_the_digest_depends_on_values_and_not_on_memory_layout():
    state = debias_vae.load(FIXTURES / "version_2").state

    def compute_digest(**changes):
        return debias_vae.Detector(dataclasses.replace(state, **changes)).digest

    def map_weights(function):
        vae = dataclasses.replace(state.vae, variables=jax.tree.map(function, state.vae.variables))
        return {**state.likelihood_models, "stretched": [vae]}

    digests = [
        compute_digest(),
        compute_digest(config=dataclasses.replace(state.config, num_samples=7)),
        compute_digest(calibration=dataclasses.replace(state.calibration, alpha=0.5)),
        compute_digest(likelihood_models=map_weights(lambda x: np.nextafter(x, x + 1))),
        compute_digest(normalizers=dict([*state.normalizers.items()][1:])),
    ]
    assert len(set(digests)) == len(digests)
    assert compute_digest(likelihood_models=map_weights(np.asfortranarray)) == digests[0]
    assert compute_digest(thumbnails=(b"JPEG",)) == digests[0]
