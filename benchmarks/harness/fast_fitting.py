"""Patch the package so that many small fits share compiled code and backbone features."""

import contextlib
import functools
import hashlib
import pathlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness.options import Options
from benchmarks.harness.tables import Rows, Section, Table
from debias_vae import Config
from debias_vae.data.batch import Batch
from debias_vae.inference.predict import Predictor
from debias_vae.maths.framing import Framing
from debias_vae.maths.trees import concatenate_trees
from debias_vae.models import backbone, likelihood, network, pretrained
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.scorers import base, embedding_features
from debias_vae.training import loop
from debias_vae.training.trainer import Trainer

# The arrays are padded to these sizes, so that every fit has the same shapes.
_MAX_TRAIN_COUNT, _MAX_VALIDATION_COUNT = 1000, 32


@contextlib.contextmanager
def reuse_trainers() -> Iterator[None]:
    """Compile one trainer per network, and replace only its images in later fits."""
    trainers: dict[network.Network, Trainer] = {}

    def get_trainer(
        model: network.Network,
        config: Config,
        seeds: Sequence[int],
        train_images: np.ndarray,
        validation_images: np.ndarray,
        _corruption: object,
    ) -> Trainer:
        splits = (train_images, _MAX_TRAIN_COUNT), (validation_images, _MAX_VALIDATION_COUNT)
        train, validation = (np.resize(x, (count, *x.shape[1:])) for x, count in splits)
        new = Trainer(model, config, seeds, train, validation)
        cached = trainers.setdefault(model, new)
        if cached is new:
            vars(cached)["init_state"] = functools.cache(cached.init_state)
        cached._training, cached._validation = new._training, new._validation
        cached._size = len(train_images)
        return cached

    with mock.patch.object(loop, "Trainer", get_trainer):
        yield


@contextlib.contextmanager
def reuse_backbone_features(cache_directory: pathlib.Path) -> Iterator[None]:
    """Embed each distinct image once with the default backbone, and skip the training of the VAE.

    Args:
      cache_directory: Keeps the features between runs, by the digest of the backbone's input.
    """
    weights = pretrained.load_backbone_weights(pretrained.DEFAULT_BACKBONE)
    build_extractor, extract_features = (
        embedding_features.build_extractor,
        backbone.extract_features,
    )
    get_extractor = functools.cache(lambda framing: build_extractor(framing, weights))
    create_vae, call_predictor = (
        functools.cache(likelihood.create_untrained_vae),
        Predictor.__call__,
    )
    build_views, current = base.build_views, threading.local()
    (directory := cache_directory / "features").mkdir(parents=True, exist_ok=True)

    def extract_one(framing: Framing, batch: Batch) -> BackboneFeatures:
        views = build_views(batch)
        key = views.frames.tobytes() + views.grids.tobytes() + repr(framing).encode()
        if (path := directory / f"{hashlib.sha1(key).hexdigest()}.npz").exists():
            with np.load(path) as archive:
                return BackboneFeatures(**archive)
        features = get_extractor(framing)(batch)
        np.savez(draft := path.with_suffix(f".{threading.get_ident()}.npz"), **features._asdict())
        draft.replace(path)
        return features

    def extract_cached(framing: Framing, batch: Batch) -> BackboneFeatures:
        rows = (batch.take(slice(index, index + 1)) for index in range(len(batch.ids)))
        return concatenate_trees(extract_one(framing, row) for row in rows)

    def build_cached_extractor(framing: Framing, _: object) -> Callable[[Batch], BackboneFeatures]:
        return functools.partial(extract_cached, framing)

    def call_with_framing(predictor: Predictor, *arguments: Any) -> Any:
        current.framing = getattr(predictor.state.scorer_states.embedding, "framing", None)
        return call_predictor(predictor, *arguments)

    def build_embedded_views(batch: Batch, min_channels: int = 1) -> base.Views:
        views = build_views(batch, min_channels)
        if views.frames is None:
            return views
        return views._replace(frames=extract_cached(current.framing, batch))

    def pass_features(framing: Framing, weights: BackboneWeights, frames: Any, grids: Any) -> Any:
        is_embedded = isinstance(frames, BackboneFeatures)
        return frames if is_embedded else extract_features(framing, weights, frames, grids)

    def skip_training(config: Config, split: base.Split) -> likelihood.TrainedVae:
        return create_vae(config, split.dataset.get_channel_count(config))

    with (
        mock.patch.object(pretrained, "load_backbone_weights", lambda _: weights),
        mock.patch.object(embedding_features, "build_extractor", build_cached_extractor),
        mock.patch.object(Predictor, "__call__", call_with_framing),
        mock.patch.object(base, "build_views", build_embedded_views),
        mock.patch.object(backbone, "extract_features", pass_features),
        mock.patch.object(base, "train_paper_vae", skip_training),
    ):
        yield


def cache_features(section: Section) -> Section:
    """Run a section within `reuse_backbone_features`.

    Args:
      section: Uses only the default score of detectors with the default backbone.

    Returns:
      The section.
    """

    def run_section(options: Options) -> Table:
        with reuse_backbone_features(options.cache_directory):
            table = section(options)

        def generate_rows() -> Rows:
            with reuse_backbone_features(options.cache_directory):
                yield from table.rows

        return Table(table.header, generate_rows())

    return run_section
