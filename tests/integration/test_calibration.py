"""Alpha is the false-alarm rate, after training and after recalibration."""

import io

import numpy as np
import pytest
from PIL import Image

import debias_vae
from debias_vae import Notice, UserError
from debias_vae.training import loop
from tests.support.configs import TINY_CONFIG
from tests.support.images import read_images

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


def test_no_network_is_trained_on_the_calibration_images(images, monkeypatch):
    x, trained_on, train_model = images["fashion_train"][:200], [], loop.train_model

    def record_and_train(model, config, training, validation, *args, **kwargs):
        trained_on.extend(image.tobytes() for image in (*training, *validation))
        return train_model(model, config, training, validation, *args, **kwargs)

    monkeypatch.setattr(loop, "train_model", record_and_train)
    detector = debias_vae.fit(x, **TINY_CONFIG, contrast_stretch=False)
    is_held_out = [image.tobytes() not in trained_on for image in read_images(x).pixels]
    assert detector.calibration.group_count >= 99
    assert sum(is_held_out) == len(detector.calibration) + detector.state.metadata.excluded_count
    false_alarm_rate = detector.score(images["fashion_test"], alpha=0.1).outlier.mean()
    assert false_alarm_rate == pytest.approx(0.1, abs=0.07)
    assert detector.score(images["mnist"][:5], alpha=0.01).alpha == 0.01


def test_fresh_inliers_are_flagged_at_about_alpha(detector, images):
    result = detector.score(images["fashion_test"], alpha=0.2)
    assert result.outlier.mean() == pytest.approx(0.2, abs=0.07)  # 2.3 standard errors
    assert ((result.reason != "") == (result.p_value <= 0.2)).all()


def test_a_burst_has_the_weight_of_one_image(detector, images):
    digits = images["mnist"][::20]
    scenes = digits[np.argsort(detector.score(digits).score)[-49:]]  # no extreme to exclude
    calibrated = detector.calibrate(np.repeat(scenes, 20, 0), alpha=0.1)
    assert (len(calibrated.calibration), calibrated.calibration.group_count) == (980, 49)
    result, scene_scores = calibrated.score(images["mnist"][1::16]), detector.score(scenes).score
    ranks = np.sum(scene_scores <= result.score[:, None] + 1e-3, axis=1)
    np.testing.assert_allclose(result.p_value, (1 + ranks) / 50)
    with pytest.raises(UserError, match="980 images in 49 groups"):
        calibrated.score(scenes, alpha=0.01)


def upscale_to_jpeg(image):
    resized = Image.fromarray(image).resize((112, 112), Image.Resampling.LANCZOS)
    resized.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def test_training_images_are_excluded_from_a_new_calibration(detector, images):
    x, fresh = images["fashion_train"][:1000], images["fashion_test"][:150]
    metadata = detector.state.metadata
    fitted_count = metadata.training_count + metadata.validation_count + metadata.excluded_count
    with pytest.warns(Notice, match=f"Leaving out {fitted_count} of the 1,150"):
        calibrated = detector.calibrate(np.concatenate([x, fresh]))
    assert len(calibrated.calibration) == 1150 - fitted_count
    with pytest.raises(UserError, match="all 1,000 images"):
        debias_vae.fit(x, calibration=x)
    with pytest.raises(UserError, match="all 1,000 images"):
        detector.calibrate(x, add=True)
    calibrated = detector.calibrate([*map(upscale_to_jpeg, x)], alpha=0.1)
    assert len(calibrated.calibration) < 1000 - 0.85 * fitted_count


def test_a_few_images_extend_a_calibration_but_cannot_replace_it(detector, images, tmp_path):
    x = images["fashion_test"][:10]
    with pytest.raises(UserError, match=r"unchanged.*--add"):
        detector.calibrate(x)
    detector.calibrate(alpha=0.03).calibrate(x, add=True).save(tmp_path)
    extended = debias_vae.load(tmp_path)
    assert len(extended.calibration) == len(detector.calibration) + 10
    assert extended.score(x).alpha == 0.03
    for options, message in [({}, "--data"), ({"alpha": 0.001}, "needs 999")]:
        with pytest.raises(UserError, match=message):
            detector.calibrate(**options)
