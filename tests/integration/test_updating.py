"""Learning more inliers without the training set."""

import dataclasses
import pickle
import shutil

import numpy as np
import pytest

import debias_vae
from debias_vae.scorers import bank_images
from tests.support.commands import run_cli
from tests.support.images import add_defect, make_product_images

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


def paste_parts(parts):
    frames = np.random.default_rng(len(parts)).integers(10, 30, (len(parts), 224, 224, 3), "u1")
    frames[:, 100:212, 20:132] = parts
    return frames


def make_frames(count, seed):
    return paste_parts(make_product_images(count, seed=seed))


def make_false_alarms():
    frames = make_frames(3, seed=2)
    frames[0] //= 3
    frames[1, 110:150, 80:125] = 255, 0, 255
    frames[2, 20:70, 160:210] = 220  # outside the region
    return frames


DEFECTS = paste_parts(add_defect(make_product_images(4, seed=3)))


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory, photo_config):
    directory = tmp_path_factory.mktemp("run")
    debias_vae.fit(make_frames(20, seed=0), workdir=directory, **photo_config)
    return directory


@pytest.fixture(scope="module")
def trained(trained_directory):
    return debias_vae.load(trained_directory)


def test_false_alarms_pass_and_do_not_set_the_threshold(trained):
    false_alarms, old = make_false_alarms(), trained.calibrate(alpha=0.1)
    assert old.score(false_alarms).outlier.all() and old.score(DEFECTS).outlier.all()
    with pytest.warns(debias_vae.Notice, match="outside the learned region"):
        new = old.update(false_alarms)
    assert not new.score(false_alarms).outlier.any()
    assert new.score(DEFECTS).outlier.all()
    assert (new.calibration.alpha, len(new.calibration)) == (0.1, len(old.calibration))
    assert new.state.thumbnails[:-3] == old.state.thumbnails
    assert new.update(false_alarms).state is new.state


def test_a_full_bank_keeps_its_size_and_its_false_alarms(trained, monkeypatch):
    capacity = bank_images.Capacity(bank_size=16, copy_count=4, sample_count=18)
    monkeypatch.setattr(bank_images, "compute_capacity", lambda *_: capacity)
    false_alarms, without_thumbnails = make_false_alarms(), pickle.loads(pickle.dumps(trained))
    new = without_thumbnails.update(false_alarms).update(make_frames(12, seed=4))
    assert len(new.state.scorer_states.embedding.bank.patches) == 16
    assert len(new.state.update_state.samples.groups) == 18
    assert new.calibration.group_count == trained.calibration.group_count + 12
    assert not new.score(false_alarms).outlier.any() and new.state.thumbnails == ()


def test_an_update_changes_the_digest_and_saving_keeps_it(trained, tmp_path):
    updated = trained.update(make_false_alarms())
    updated.save(tmp_path)
    assert debias_vae.load(tmp_path).digest == updated.digest != trained.digest


def test_an_own_calibration_set_is_kept_with_a_warning(trained):
    old = trained.calibrate(make_frames(24, seed=5))
    with pytest.warns(debias_vae.Notice, match="run calibrate"):
        new = old.update(make_false_alarms())
    np.testing.assert_array_equal(new.calibration.scores, old.calibration.scores)


def test_the_command_ignores_known_images_and_train_keeps_its_result(
    trained_directory, photo_config, tmp_path
):
    directory, training = shutil.copytree(trained_directory, tmp_path / "run"), make_frames(20, 0)
    np.save(tmp_path / "new.npy", np.concatenate([training, make_false_alarms()]))
    process = run_cli("update", "--workdir", directory, "--data", tmp_path / "new.npy")
    assert "Learned 3 new images" in process.stdout
    for detector in (
        debias_vae.fit(training, workdir=directory, **photo_config),
        debias_vae.load(directory),
    ):
        assert len(detector.state.thumbnails) == len(detector.state.training_hashes) == 23


def test_a_detector_that_cannot_be_updated_gives_the_reason(trained):
    earlier = dataclasses.replace(trained.state, update_state=None)
    states = earlier.scorer_states._replace(embedding=None)
    for state, reason in (
        (earlier, "earlier release"),
        (dataclasses.replace(earlier, scorer_states=states), "backbone=none"),
    ):
        with pytest.raises(debias_vae.UserError, match=f"{reason}.*Train in a new workdir"):
            debias_vae.Detector(state).update(DEFECTS)


def test_one_photo_ranks_without_flags_and_updates_add_them(photo_config, tmp_path):
    frames, inliers = make_frames(5, seed=6), make_frames(4, seed=7)
    fitted = debias_vae.fit(frames[:1], workdir=tmp_path, **photo_config)
    one_shot = debias_vae.load(tmp_path)
    assert one_shot.digest == fitted.digest
    with pytest.warns(debias_vae.Notice, match="every p-value is 1"):
        defects = one_shot.score(DEFECTS)
    assert (defects.p_value == 1).all() and not defects.outlier.any()
    assert defects.score.max() < one_shot.score(inliers).score.min()
    assert one_shot.state.update_state.rotated_count == 7
    assert len(one_shot.calibrate(inliers, add=True).calibration) == len(inliers)
    updated = one_shot.update(frames)
    assert updated.state.update_state.rotated_count == 0  # the five photos are upright
    np.testing.assert_allclose(updated.score(DEFECTS).p_value, 1 / 6)
