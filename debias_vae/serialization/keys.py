"""The file key of every stored record field, so that renaming a field cannot change a file."""

import typing
from collections.abc import Mapping
from typing import Any

from debias_vae.inference.calibration import Calibration
from debias_vae.inference.state import TrainingMetadata
from debias_vae.maths import framing, gaussian, memory_bank, mixture, modes, tails
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.scorers import ScorerStates, background, embedding, image_quality, reconstruction
from debias_vae.scorers.patch_scores import Pooling
from debias_vae.scorers.reconstruction_features import Networks
from debias_vae.scorers.samples import Samples, UpdateState

_INLINE = ""  # the fields of a nested record are stored among its parent's

STORED_KEYS: Mapping[type, Mapping[str, str]] = {
    ScorerStates: {
        "image_quality": "capture",
        "reconstruction": "networks",
        "embedding": "features",
        "background": "background",
    },
    image_quality.ImageQualityState: {
        "white_level": "white",
        "inlier_ranges": "usual",
        "red_blue_balance": "warmth",
        "hue_limits": "hue_limits",
    },
    reconstruction.ReconstructionState: {
        "networks": _INLINE,
        "mixtures": "mixtures",
        "map_mean_std": "usual_map",
        "colormap_range": "heat_range",
    },
    Networks: {
        "classifier": "pose",
        "test_transforms": "probes",
        "latent_noise": "noise",
        "white_level": "white",
    },
    embedding.EmbeddingState: {
        "backbone": "backbone",
        "bank": "bank",
        "reference_distances": "own_distances",
        "global_gaussian": "gaussian",
        "thumbnail_indices": "thumbnail_of",
        "colormap_range": "heat_range",
        "framing": "framing",
        "pooling": "pooling",
        "texture_gaussian": "texture_gaussian",
        "modes": "modes",
        "pinned_embeddings": "pinned_embeddings",
    },
    framing.Framing: {
        "cell_count": "cell_count",
        "patch_count": "patch_count",
        "region": "region",
        "gain": "gain",
        "brightness": "brightness",
        "tile_counts": "tile_counts",
        "tiled_grid": "tiled_grid",
    },
    Pooling: {
        "map_shape": "map_shape",
        "top_count": "top_count",
        "window": "window",
        "median_weight": "median_weight",
    },
    modes.Modes: {
        "embedding_means": "embedding_means",
        "embedding_scales": "embedding_scales",
        "score_means": "score_means",
        "score_stds": "score_stds",
    },
    background.BackgroundState: {"weights": "weights", "limit": "limit"},
    BackboneWeights: {
        "params": "params",
        "position_embeddings": "positions",
        "head_count": "heads",
        "patch_size": "patch",
    },
    memory_bank.MemoryBank: {
        "patches": "patches",
        "inverse_norms": "inverse_lengths",
        "means": "means",
        "groups": "groups",
    },
    gaussian.Gaussian: {"mean": "mean", "axes": "axes", "variances": "variances", "ridge": "ridge"},
    mixture.Mixture: {"means": "means", "whiteners": "whiteners", "log_scales": "log_scales"},
    tails.ScoreNormalizer: {"quantiles": "knots", "tail_scale": "scale"},
    Calibration: {
        "scores": "scores",
        "weights": "weights",
        "hashes": "signatures",
        "alpha": "alpha",
        "excluded_weight": "excluded_weight",
    },
    UpdateState: {
        "samples": "samples",
        "copy_embeddings": "copy_embeddings",
        "cells": "cells",
        "rotated_count": "rotated_count",
        "is_few_shot": "is_few_shot",
    },
    Samples: {
        "groups": "groups",
        "weights": "weights",
        "is_pinned": "is_pinned",
        "scores": "scores",
        "grids": "grids",
        "global_embeddings": "global_embeddings",
        "patch_scores": "patch_scores",
        "statistics": "statistics",
        "hue_histograms": "hue_histograms",
        "edge_lengths": "edge_lengths",
    },
    TrainingMetadata: {
        "source": "source",
        "image_count": "images",
        "unreadable_count": "unreadable",
        "fingerprint": "fingerprint",
        "excluded_count": "set_aside",
        "training_count": "training",
        "validation_count": "validation",
        "calibration_source": "calibration_source",
        "calibration_unreadable_count": "calibration_unreadable",
        "original_format": "first_format",
        "learned_count": "learned",
        "update_unreadable_count": "update_unreadable",
    },
}


def encode_record(value: Any) -> Any:
    """Convert records to nested dicts under their stored keys.

    Args:
      value: a record of `STORED_KEYS`, a mapping of such, or a leaf.

    Returns:
      The nested dicts, without the fields that are None.
    """
    if type(value) in STORED_KEYS:
        fields = {key: getattr(value, name) for name, key in STORED_KEYS[type(value)].items()}
        inlined = encode_record(fields.pop(_INLINE, {}))
        return inlined | {key: encode_record(x) for key, x in fields.items() if x is not None}
    return {k: encode_record(x) for k, x in value.items()} if isinstance(value, Mapping) else value


def decode_record(annotation: Any, node: Any, **shared: Any) -> Any:
    """Invert `encode_record`.

    Args:
      annotation: the type of the result.
      node: nested dicts of arrays. A missing key leaves its field at the default.
      **shared: values for the fields of these names, which are stored elsewhere in the file.

    Returns:
      The value.

    Raises:
      TypeError: if the key of a required field is missing.
    """
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in STORED_KEYS:
        hints, children = typing.get_type_hints(annotation), {**node, _INLINE: node}
        keys = {name: key for name, key in STORED_KEYS[annotation].items() if key in children}
        fields = {k: decode_record(hints[k], children[key], **shared) for k, key in keys.items()}
        return annotation(**fields, **{k: x for k, x in shared.items() if k in hints})
    if type(None) in arguments:
        return decode_record(arguments[0], node, **shared)
    if origin is Mapping:
        return {key: decode_record(arguments[1], child, **shared) for key, child in node.items()}
    if origin is tuple:
        return tuple(node.tolist())
    return annotation(node) if annotation in (bool, int, float) else node
