import numpy as np
import pytest

from debias_vae.maths import tails
from debias_vae.scorers import image_scores
from debias_vae.scorers.base import FitInputs

COUNT, WIDTH = 60, 48


def fit_scores(embeddings, is_pinned=None):
    is_pinned = np.zeros(COUNT, bool) if is_pinned is None else is_pinned
    inputs = FitInputs(*[None] * len(FitInputs._fields))._replace(
        groups=np.arange(COUNT),
        is_typical=~is_pinned,
        is_pinned=is_pinned,
        global_embeddings=embeddings,
        copy_indices=np.zeros(0, int),
        copy_embeddings=embeddings[:0],
        rotated_count=0,
        is_few_shot=False,
    )
    return image_scores.fit_image_scores(inputs, np.random.default_rng(1).normal(size=COUNT))


def make_embeddings(noise):
    vectors = np.eye(WIDTH)[0] + np.random.default_rng(0).normal(0, noise, (COUNT, 4, WIDTH))
    return (
        (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(COUNT, -1).astype("f4")
    )


def test_the_patch_score_counts_for_less_where_the_subject_varies():
    part, scene = (fit_scores(make_embeddings(noise)) for noise in (0.02, 0.25))
    part_value, scene_value = (
        tails.surprise(x.normalizers["patches"], np.array([10.0]))[0] for x in (part, scene)
    )
    assert scene_value == pytest.approx(0.6 / 1.25 * part_value, rel=0.01)


def test_a_distant_false_alarm_passes_and_does_not_excuse_other_outliers():
    embeddings, is_pinned = make_embeddings(0.02), np.arange(COUNT) == 0
    embeddings[0], outlier = np.tile(np.eye(WIDTH, dtype="f4")[1:3], 4)
    fitted = fit_scores(embeddings, is_pinned)
    queries = np.stack([embeddings[0], outlier])
    scores = image_scores.compute_image_scores(fitted.models, queries, np.zeros(2))
    for name in ("whole", "surface"):
        inlier_scores = fitted.scores[name][1:]
        assert scores[name][0] < inlier_scores.min() < inlier_scores.max() < scores[name][1]
