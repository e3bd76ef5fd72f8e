"""Read the parts of a detector that the public API does not expose."""

import dataclasses
import pathlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float, Shaped

import debias_vae
from debias_vae.auditing.run import RUN_DEFAULTS, extract_audit_features
from debias_vae.data import loader, sources
from debias_vae.data.batch import EncodedBatch, rebatch
from debias_vae.data.decoding import decode_batch
from debias_vae.devices import backend
from debias_vae.fitting import framing_selection
from debias_vae.fitting.run import open_run
from debias_vae.inference import predict
from debias_vae.scorers import bank_images, base
from debias_vae.scorers.embedding import choose_pooling


def get_calibration_size(detector: debias_vae.Detector) -> tuple[int, int]:
    """Return the size of the calibration set.

    Args:
      detector: The detector.

    Returns:
      The image count, and the count of groups of near duplicates.
    """
    return len(detector.calibration), detector.calibration.group_count


def get_excluded_count(detector: debias_vae.Detector) -> int:
    """Return the number of training images that the filters excluded.

    Args:
      detector: The detector.

    Returns:
      The count.
    """
    return detector.state.metadata.excluded_count


def compute_audit_embeddings(
    directory: pathlib.Path,
) -> tuple[Shaped[np.ndarray, " N"], Float[np.ndarray, "N D"]]:
    """Compute the embeddings that the audit uses for a collection of photos.

    Args:
      directory: The collection.

    Returns:
      The paths of the readable files, and their class-token embeddings.
    """
    config = debias_vae.load_config(backbone="facebook/dinov2-small")
    with open_run(sources.open_source(directory), config, None, RUN_DEFAULTS) as run:
        _, features = extract_audit_features(run)
    assert features is not None
    return run.dataset.images.ids.astype(str), features.cls_embedding


def get_backbone_dtype_name() -> str:
    """Return the dtype of the backbone's matrix products on this machine."""
    return np.dtype(backend.get_backend().matmul_dtype).name


def _read_views(
    detector: debias_vae.Detector, paths: Sequence[pathlib.Path]
) -> Iterator[base.Views]:
    """Return the inputs of the predict function, in batches of an accelerator's size."""
    options = predict.get_decode_options(detector.state)
    batches = loader.read_batches(detector.open_source(paths), options)
    batches = rebatch(batches, backend.ACCELERATOR.backbone_batch_size)
    return (base.build_views(batch, detector.vae.channels) for batch in batches)


def prepare_inputs(detector: debias_vae.Detector, paths: Sequence[pathlib.Path]) -> int:
    """Do the host's work that precedes the device calls of scoring.

    Args:
      detector: The detector.
      paths: Image files.

    Returns:
      The number of bytes that scoring would send to the device.
    """
    return sum(x.nbytes for views in _read_views(detector, paths) for x in jax.tree.leaves(views))


def resize_detector(detector: debias_vae.Detector, backbone_size: int) -> debias_vae.Detector:
    """Build a detector with the array shapes of a large training set at another `backbone_size`.

    The arrays repeat those of `detector`, so the result serves only to measure time and memory.

    Args:
      detector: A detector with a backbone.
      backbone_size: The new value of that config field.

    Returns:
      A detector whose memory bank is full.

    Raises:
      UserError: If the config does not allow `backbone_size`.
    """
    config = dataclasses.replace(detector.config, backbone_size=backbone_size)
    states = detector.state.scorer_states
    embedding = states.embedding
    assert embedding is not None
    blank = EncodedBatch([0], np.ones((1, 1, 1, 3)))
    images = decode_batch(blank, predict.get_decode_options(detector.state, False))
    framing = framing_selection.build_framing(config, embedding.backbone.patch_size, images)
    width, patch_count = embedding.bank.patches.shape[2], framing.patch_count
    size = bank_images.compute_capacity(1, 4 * width, (patch_count, width)).bank_size
    shapes = (
        (size, patch_count, width),
        (size, patch_count),
        (size * framing.tile_count, width),
        size,
    )
    resized = embedding.replace(
        bank=type(embedding.bank)(*map(np.resize, embedding.bank, shapes)),
        reference_distances=np.resize(embedding.reference_distances, shapes[1]),
        thumbnail_indices=np.resize(embedding.thumbnail_indices, size),
        framing=framing,
        pooling=choose_pooling(embedding.backbone, framing, images.sizes),
    )
    states = states._replace(embedding=resized)
    state = dataclasses.replace(detector.state, config=config, scorer_states=states)
    return debias_vae.Detector(state)


def analyze_device_memory(
    workdir: pathlib.Path, backbone_size: int, photo: pathlib.Path
) -> tuple[int, int, int]:
    """Compile the predict function for abstract inputs, with an accelerator's settings.

    Args:
      workdir: A detector with a backbone.
      backbone_size: As for `resize_detector`.
      photo: An image file, which gives the shapes of one row of the inputs.

    Returns:
      The batch size of a device call, the bytes of its arguments and outputs, and the bytes of its
      temporaries, by the analysis of the default backend's compiler.
    """
    with backend.use_backend(backend.ACCELERATOR):
        detector = resize_detector(debias_vae.load(workdir), backbone_size)
        state, batch_size = detector.state, predict.Predictor(detector.state).batch_size
        views = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch_size, *x.shape[1:]), x.dtype),
            next(_read_views(detector, [photo])),
        )
        lowered = jax.jit(predict.build_predict_fn(state)).lower(predict.build_params(state), views)
        analysis = lowered.compile(dict(backend.ACCELERATOR.scoring_options)).memory_analysis()
    assert analysis is not None
    resident_bytes = analysis.argument_size_in_bytes + analysis.output_size_in_bytes
    return batch_size, resident_bytes, analysis.temp_size_in_bytes
