"""Training sets as users really have them: with defects, a second product or foreign images."""

import numpy as np
import pytest
from PIL import Image

import debias_vae
from debias_vae import Notice, UserError
from debias_vae.fitting.screening import SUSPECTED
from tests.support.commands import run_cli
from tests.support.configs import QUICK_CONFIG
from tests.support.images import add_defect, make_product_images, write_pngs
from tests.support.paths import require_shared_data

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")
DEFECT_INDICES = [7, 30, 41]


def make_training_images():
    images = make_product_images(60)
    for index, top in zip(DEFECT_INDICES, (14, 42, 70), strict=True):
        images[index] = add_defect(images[index][None], top)[0]
    return images


@pytest.fixture(scope="module")
def screened_run(tmp_path_factory, photo_config):
    directory = tmp_path_factory.mktemp("screened")
    write_pngs(directory / "train", make_training_images())
    flags = [f"--config.{name}={value}" for name, value in photo_config.items()]
    process = run_cli("train", "--data=train", "--workdir=train/run", *flags, cwd=directory)
    return directory, process


@pytest.fixture(scope="module")
def screened(screened_run):
    return debias_vae.load(screened_run[0] / "train/run")


def test_train_names_and_shows_the_defects_and_says_how_to_keep_them(screened_run):
    directory, process = screened_run
    lines = (directory / "train/run/skipped.txt").read_text().splitlines()
    assert {f"train/{index:04}.png: {SUSPECTED}" for index in DEFECT_INDICES} <= set(lines)
    assert len(lines) <= len(DEFECT_INDICES) + 1
    assert "train/0030.png" in process.stderr and "--config.screen=false" in process.stderr
    assert f"{len(lines) / 60:.1%} excluded" in process.stdout
    overlays = sorted((directory / "train/run/excluded").iterdir())
    assert [path.name[:4] for path in overlays] == [line[6:10] for line in lines]
    assert Image.open(overlays[0]).mode == "RGB"


def test_defects_in_training_do_not_hide_defects(screened, screened_run, photo_config):
    inliers = make_product_images(60, seed=1)
    defects = add_defect(inliers[:20])
    assert screened.score(defects).outlier.all()
    assert screened.score(inliers).outlier.mean() <= 0.05
    assert len(screened.score(screened_run[0] / "train")) == 60  # the overlays are no inputs
    unscreened = debias_vae.fit(make_training_images(), screen=False, **photo_config)
    assert len(unscreened.calibration) == 60
    assert unscreened.score(defects).outlier.mean() < 0.9


def test_picked_false_alarms_are_not_added_to_the_calibration(screened):
    inliers = make_product_images(43, seed=2)
    flagged = add_defect(inliers[:3])
    with pytest.raises(UserError, match="debias-vae update"):
        screened.calibrate(flagged, add=True)
    with pytest.warns(Notice, match=r"of the 43 images.*\(0, 1, 2\b"):
        extended = screened.calibrate(np.concatenate([flagged, inliers[3:]]), add=True)
    assert len(extended.calibration) >= len(screened.calibration) + 39
    assert extended.score(add_defect(make_product_images(8, seed=3))).outlier.all()


def test_a_wrong_hue_is_the_reason_and_no_sign_of_bgr_order(screened, recwarn):
    result = screened.score(make_product_images(8, seed=1)[..., [1, 0, 2]])
    assert result.outlier.all() and all("hue" in reason for reason in result.reason)
    # Another product, whose mean color is that of the inliers with red and blue exchanged.
    other = np.random.default_rng(0).permutation(make_product_images(8, seed=1), axis=1)[..., ::-1]
    assert screened.score(other).outlier.all()
    assert not [warning for warning in recwarn if "BGR" in str(warning.message)]


def test_evaluate_leaves_out_training_images_and_images_on_both_sides(screened):
    training, inliers = make_training_images(), make_product_images(10, seed=1)
    defects = add_defect(inliers)  # these differ from an inlier by their defect alone
    with pytest.warns(Notice, match="Leaving out 5 of the 15 images"):
        result = debias_vae.evaluate(screened, [*training[:5], *inliers], [*defects, inliers[0]])
    point = result.operating_points["outliers"][0]
    assert (point.inliers, point.outliers, result.left_out) == (9, 10, 7)
    for sets, message in (((training, defects), "given to train"), ((inliers, inliers), "both")):
        with pytest.raises(UserError, match=message):
            debias_vae.evaluate(screened, *sets)


def test_thermal_counts_give_the_result_of_an_explicit_range(photo_config, tmp_path):
    def to_counts(images):
        return 51_000 + 4 * images[..., 1].astype(np.uint16)

    inliers, training = make_product_images(20, seed=1), to_counts(make_product_images(60))
    detector = debias_vae.fit(iter(training), workdir=tmp_path, **photo_config)
    low, high = debias_vae.load(tmp_path).config.intensity_range
    assert 51_000 < low < training.min() and training.max() < high < 52_000
    assert detector.score(to_counts(add_defect(inliers))).outlier.all()
    assert detector.score(to_counts(inliers)).outlier.mean() <= 0.1
    assert debias_vae.fit(training, workdir=tmp_path, **photo_config).config == detector.config


def test_a_second_product_is_learned_and_hides_no_defects(pretrained_weights, images):
    def make_other_products(start, count):
        bags = images["fashion_train"][start : start + count]
        return (
            bags[..., None].repeat(4, 1).repeat(4, 2).repeat(3, 3) // 8
            + images["mnist"][0, ..., None].repeat(4, 0).repeat(4, 1) // 4 * 3
        )

    training = np.concatenate([make_product_images(54), make_other_products(0, 6)])
    detector = debias_vae.fit(training, backbone_size=56, **QUICK_CONFIG)
    assert len(detector.state.scorer_states.embedding.modes.embedding_means) == 2
    assert detector.score(make_other_products(10, 10)).outlier.mean() <= 0.2
    assert detector.score(add_defect(make_product_images(10, seed=1))).outlier.all()


@pytest.mark.slow
def test_foreign_small_images_are_excluded():
    fashion, kmnist = (
        np.load(require_shared_data(f"data/{x}.npz")) for x in ("fashion_mnist", "kmnist")
    )
    training = np.concatenate([fashion["train"][-1920:], kmnist["train"][-80:]])
    detector = debias_vae.fit(training)
    assert 60 <= detector.state.metadata.excluded_count <= 130
    assert detector.score(kmnist["test"][:300]).outlier.mean() > 0.75


def test_an_mvtec_category_root_is_refused(tmp_path):
    for name in ("train/good", "test/good", "test/crack"):
        write_pngs(tmp_path / name, make_product_images(1))
    with pytest.raises(UserError, match="train/good"):
        debias_vae.fit(tmp_path)
