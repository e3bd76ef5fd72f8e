"""Each baseline against a naive reference implementation of its definition."""

import io

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special, stats

import debias_vae
from debias_vae.baselines import BASELINES
from debias_vae.devices.convolutions import NATIVE
from debias_vae.maths import bounds
from debias_vae.models.likelihood import create_untrained_vae
from tests.support.configs import TINY_CONFIG
from tests.support.images import read_images

NUM_SAMPLES = 3


def sample_noise(seed, index, latents):
    return np.asarray(bounds.sample_noise(jax.random.key(seed), index, latents))


def compute_reference_bound(trained, image, variables=None):
    model = trained.model.clone(convolutions=NATIVE).bind(variables or trained.variables)
    mean, scale = (np.asarray(part[0]) for part in model.encode(image[None]))
    log_weights = []
    for k in range(NUM_SAMPLES):
        z = mean + scale * sample_noise(0, k, model.latents)
        prior_ratio = stats.norm.logpdf(z).sum() - stats.norm.logpdf(z, mean, scale).sum()
        log_weights.append(float(model.log_likelihood(image[None], z[None])[0]) + prior_ratio)
    return special.logsumexp(log_weights) - np.log(NUM_SAMPLES)


def compute_reference_regret(trained, image):
    model, params = trained.model.clone(convolutions=NATIVE), trained.variables["params"]

    def merge_encoder(encoder):
        return {**trained.variables, "params": {**params, **encoder}}

    grad_fn = jax.jit(
        jax.grad(lambda e, n: -model.apply(merge_encoder(e), image[None], n[None])[0])
    )
    leaves, tree = jax.tree.flatten({k: v for k, v in params.items() if "encoder" in k})
    first_moments, second_moments = [0.0] * len(leaves), [0.0] * len(leaves)
    for t in range(1, 101):
        gradients = grad_fn(tree.unflatten(leaves), sample_noise(1, t - 1, model.latents))
        for i, g in enumerate(jax.tree.leaves(gradients)):
            g = np.asarray(g) + 5e-5 * leaves[i]
            first_moments[i], second_moments[i] = (
                0.9 * first_moments[i] + 0.1 * g,
                0.999 * second_moments[i] + 0.001 * g**2,
            )
            denominator = np.sqrt(second_moments[i] / (1 - 0.999**t)) + 1e-8
            leaves[i] = leaves[i] - 2e-4 * first_moments[i] / (1 - 0.9**t) / denominator
    return compute_reference_bound(
        trained, image, merge_encoder(tree.unflatten(leaves))
    ) - compute_reference_bound(trained, image)


def compute_code_length(image, codec, **options):
    encoded = io.BytesIO()
    Image.fromarray(np.rint(255 * image[..., 0]).astype(np.uint8)).save(encoded, codec, **options)
    assert (np.asarray(Image.open(encoded)) == np.rint(255 * image[..., 0])).all()
    return len(encoded.getvalue()) * np.log(256)


def test_baselines_match_their_definitions(workdir, detector, images, tmp_path):
    detector.save(tmp_path)  # fitting again adds the baselines to a finished detector
    debias_vae.fit(
        images["fashion_train"][:1000], workdir=tmp_path, baselines=BASELINES, **TINY_CONFIG
    )
    loaded, x = debias_vae.load(tmp_path), images["mnist"][:2]
    result, models = (
        loaded.score(x, scores=BASELINES, num_samples=NUM_SAMPLES),
        loaded.state.likelihood_models,
    )
    image, (plain,), (foreground,) = read_images(x).pixels[1], models["plain"], models["foreground"]
    assert (foreground.config.visible, foreground.config.latents) == ("categorical", 100)
    members = [compute_reference_bound(member, image) for member in (plain, *models["ensemble"])]
    assert len(set(members)) == 5
    bound = compute_reference_bound(foreground, image)
    expected = {
        "ic": bound + compute_code_length(image, "PNG", compress_level=9),
        "ic_jpeg2000": bound + compute_code_length(image, "JPEG2000", no_jp2=True),
        "lrat": bound - compute_reference_bound(models["background"][0], image),
        "waic": np.mean(members) - np.var(members),
    }
    for name, value in expected.items():
        assert getattr(result, name)[1] == pytest.approx(value, rel=1e-3), name
    assert result.lreg[1] == pytest.approx(-compute_reference_regret(foreground, image), rel=0.02)
    inliers = loaded.score(images["fashion_test"][:2], scores=["lrat"], num_samples=NUM_SAMPLES)
    assert result.lreg[1] < 0 < inliers.lrat.mean()


def test_pixel_subsampling_is_an_unbiased_estimate_of_the_bound(images):
    vae = create_untrained_vae(
        debias_vae.load_config(visible="categorical", filters=2, latents=2), 3
    )
    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda leaf: leaf + rng.random(leaf.shape, "f4") / 20, vae.variables)
    x, bound = rng.random((1, 32, 32, 3), "f4"), jax.jit(vae.model.apply)
    pixel_indices = np.asarray(vae.model.sample_random_inputs(jax.random.key(0), 2000))[
        :, 2:
    ].astype(int)
    assert stats.chisquare(np.bincount(pixel_indices.ravel(), minlength=256)).pvalue > 0.01
    all_subsets = np.column_stack([np.ones((16, 2)), np.arange(256).reshape(16, 16).T])
    sampled = bound(variables, x.repeat(16, 0), all_subsets)
    full_bound = float(bound(variables, x, np.ones((1, 2)))[0])
    assert sampled.std() > 1e-4 * abs(full_bound)
    assert float(sampled.mean()) == pytest.approx(full_bound, rel=1e-5)
