"""The text that `debias-vae inspect` prints."""

from debias_vae.config import Config
from debias_vae.inference.options import get_available_scores
from debias_vae.inference.state import DetectorState
from debias_vae.maths.regions import FULL_FRAME


def describe_backbone(config: Config) -> str:
    """Describe a detector's backbone.

    Args:
      config: with the backbone resolved.

    Returns:
      Its name and input size, or 'none'.
    """
    name, size = config.backbone, config.backbone_size
    return name if name == "none" else f"{name}, on about {size}×{size} pixels"


def describe_region(state: DetectorState) -> str:
    """Describe the part of the frame that a detector scores in detail.

    Args:
      state: the detector's.

    Returns:
      Its fractions and their origin, or 'the full frame', and any foreground selection or tiles.
    """
    embedding, detail = state.scorer_states.embedding, ""
    if embedding and (framing := embedding.framing).selects_foreground:
        fraction = framing.patch_count / framing.cell_count
        detail = f", of which the {fraction:.0%} that differs most from the background"
    elif embedding and embedding.framing.tile_count > 1:
        detail = f", in {embedding.framing.tile_count} tiles"
    if state.region == FULL_FRAME:
        return f"the full frame{detail}"
    origin = "learned" if state.config.region == "auto" else "given"
    return (
        f"{','.join(f'{x:g}' for x in state.region)} (left, top, right, bottom; {origin}){detail}"
    )


def describe_detector(state: DetectorState, digest: str, format_version: int) -> str:
    """Describe a detector's training data, scores, supported alphas and config.

    Args:
      state: the detector's.
      digest: the value of `Detector.digest`.
      format_version: the version in which it would be saved.

    Returns:
      Lines of text.
    """
    metadata, config, calibration = state.metadata, state.config, state.calibration
    size, mode = config.image_size, "gray" if state.vae.channels == 1 else "color"
    calibration_source = metadata.calibration_source or "the same source"
    fields = {
        "Digest": digest,
        "Trained on": metadata.source,
        "Images": f"{metadata.image_count:,} ({metadata.training_count:,} training, "
        f"{metadata.validation_count:,} validation, {metadata.excluded_count:,} excluded, "
        f"{metadata.unreadable_count:,} unreadable)",
        **(
            {"Updated with": f"{metadata.learned_count:,} images"} if metadata.learned_count else {}
        ),
        "Fingerprint": metadata.fingerprint,
        "Model": f"{size}×{size} {mode}, {config.visible}",
        "Backbone": describe_backbone(config),
        "Region": describe_region(state),
        "Calibrated on": f"{calibration.format_sample_size()} from {calibration_source}",
        "Minimum alpha": calibration.format_supported_alphas(),
        "Default alpha": f"{calibration.default_alpha:.3g}",
        "False alarms": f"probably {calibration.format_fpr_interval()}",
        "Scores": ", ".join(get_available_scores(state)),
        "Format version": format_version,
    }
    lines = [f"{name + ':':16}{value}" for name, value in fields.items()]
    return "\n".join([*lines, "Config:", *(f"  {k}={v}" for k, v in vars(config).items())])
