"""Scoring as an Apache Beam pipeline, for jobs that outgrow one machine. Needs the `beam` extra."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.options.pipeline_options import PipelineOptions

from debias_vae import storage
from debias_vae.data import loader, output_paths, sources
from debias_vae.data.batch import ALL_SHARDS, EncodedBatch
from debias_vae.data.decoding import decode_batch
from debias_vae.data.sources import Images, iterables, stacks
from debias_vae.detector import Detector, load
from debias_vae.errors import UserError
from debias_vae.inference import batching
from debias_vae.inference.drift import BatchStatistics, count_rows
from debias_vae.inference.options import ScoreOptions
from debias_vae.inference.predict import get_decode_options
from debias_vae.inference.scores import Scores, concatenate_scores
from debias_vae.jobs import outputs
from debias_vae.jobs.summary import Summary
from debias_vae.provenance import Provenance, format_current_time
from debias_vae.storage import saving

_METRICS_NAMESPACE = "debias_vae"
_PATHS_PER_BATCH = 64
# Beam's default local runner downloads a binary. This one is pure Python.
_LOCAL_RUNNER = "--runner=FnApiRunner"


def _score_encoded(detector: Detector, options: ScoreOptions, encoded: EncodedBatch) -> Scores:
    decode_options, predictor = (
        get_decode_options(detector.state, "score" in options.scores),
        detector.predictor,
    )
    parts = loader.split_encoded_batch(encoded, predictor.batch_size)
    batches = (decode_batch(part, decode_options) for part in parts)
    return concatenate_scores(batching.score_batch(predictor, options, x).scores for x in batches)


def _score_paths(detector: Detector, options: ScoreOptions, paths: list[str]) -> Iterator[Scores]:
    """Yield the rows of each path, which are several for a stack. All are scored together."""
    counted = stacks.count_frames(EncodedBatch(paths, paths))
    parts = stacks.expand_stacks(counted)
    scores = concatenate_scores(_score_encoded(detector, options, part) for part in parts)
    offsets = itertools.accumulate(counted.frame_counts or [1] * len(paths), initial=0)
    yield from (scores.take(slice(start, stop)) for start, stop in itertools.pairwise(offsets))


def _list_shards(out: str) -> set[Path]:
    """Return the existing shard files of `out`."""
    prefix, suffix = os.path.splitext(out)
    shard = re.compile(rf"{re.escape(os.path.basename(prefix))}-\d+-of-\d+{re.escape(suffix)}")
    directory = storage.as_path(out).parent
    return {directory / name for name in storage.list_names(directory) if shard.fullmatch(name)}


class DetectorHandler(ModelHandler[EncodedBatch, Scores, Detector]):
    """A `RunInference` handler. Each element, a path or an `EncodedBatch`, gives one `Scores`.

    The `Scores` of a path has one row, or one for each frame of a stack.
    """

    def __init__(
        self,
        workdir: storage.PathLike,
        options: ScoreOptions | None = None,
        digest: str | None = None,
    ) -> None:
        """Create the handler.

        Args:
          workdir: holds the detector.
          options: from `Detector.resolve_options`. None takes the defaults of `Detector.score`.
          digest: the `Detector.digest` that every worker must find in `workdir`, if any.
        """
        super().__init__()
        self._workdir, self._options, self._digest = str(workdir), options, digest

    def load_model(self) -> Detector:
        """Read the detector, once on each worker.

        Raises:
          UserError: if its digest differs from `digest`.
        """
        detector = load(self._workdir)
        if self._digest and detector.digest != self._digest:
            raise UserError(
                f"The detector in {self._workdir} has the digest {detector.digest}, expected "
                f"{self._digest}. Run the job again, and do not change the workdir while it runs."
            )
        return detector

    def run_inference(
        self, batch: Sequence[EncodedBatch | str], model: Detector, inference_args: Any = None
    ) -> Iterator[Scores]:
        """Score a batch of elements.

        Args:
          batch: paths, or batches of encoded images.
          model: from `load_model`.
          inference_args: unused.

        Yields:
          The rows of each element.
        """
        options = self._options or model.resolve_options()
        for are_paths, run in itertools.groupby(batch, iterables.is_path):
            elements: list[Any] = list(run)
            if are_paths:
                yield from _score_paths(model, options, [*map(str, elements)])
            else:
                yield from (_score_encoded(model, options, encoded) for encoded in elements)

    def batch_elements_kwargs(self) -> dict[str, int]:
        """Return the arguments of Beam's batching."""
        return {"max_batch_size": _PATHS_PER_BATCH}

    def get_num_bytes(self, batch: Sequence[EncodedBatch]) -> int:
        """Skip the measurement of a batch.

        Args:
          batch: unused.

        Returns:
          Zero.
        """
        return 0  # Beam's default pickles every batch, only to report its size


def _list_batches(data: Images, image_size: int, channels: int) -> Iterator[EncodedBatch]:
    return sources.open_source(data, image_size, channels).iterate_batches(ALL_SHARDS)


def _count_and_convert(scores: Scores, has_string_ids: bool) -> pa.Table:
    for name, count in count_rows(scores)._asdict().items():
        beam.metrics.Metrics.counter(_METRICS_NAMESPACE, name).inc(count)
    table = outputs.to_table(scores)
    return outputs.cast_ids_to_strings(table) if has_string_ids else table


def _build_sink(out: str, example: pa.Table) -> Any:
    prefix, suffix = os.path.splitext(out)
    if suffix.lower() == ".parquet":
        return beam.io.WriteToParquetBatched(prefix, example.schema, file_name_suffix=suffix)
    is_csv = suffix.lower() == ".csv"
    return beam.Map(
        outputs.encode_csv_rows if is_csv else outputs.encode_json_rows
    ) | beam.io.WriteToText(
        prefix,
        suffix,
        append_trailing_newlines=False,
        coder=beam.coders.BytesCoder(),
        header=outputs.encode_csv_header(example) if is_csv else None,
    )


def score_to_shards(
    workdir: str, data: Images, out: str, pipeline_options: Iterable[str] = (), **keywords: Any
) -> Summary:
    """Write the rows of `score`, in any order, with a Beam pipeline.

    Args:
      workdir: holds the detector.
      data: one or several SOURCEs.
      out: the name of the output files, each of which gets a shard number.
      pipeline_options: Beam's own flags.
      **keywords: `alpha`, `scores` and `num_samples`.

    Returns:
      The counts.

    Raises:
      UserError: if there are no images, an option is invalid, or `out` cannot be written.
    """
    outputs.require_suffix(out, outputs.WRITERS)
    out = str(storage.as_path(out))  # Beam does not expand ~
    detector, old_shards = load(workdir), _list_shards(out)
    files = {
        "out": out,
        **{f"shard {index}": str(path) for index, path in enumerate(sorted(old_shards))},
    }
    output_paths.validate_outputs(files, inputs=data, workdir=workdir)
    saving.create_directory(storage.as_path(out).parent)
    options = detector.resolve_options(**keywords)
    shape = (detector.config.image_size, detector.vae.channels)
    # One image scored here gives the columns' types, and finds mistakes before workers start.
    first = next(_list_batches(data, *shape), None)
    if first is None:
        raise UserError("There are no images to score.")
    example = outputs.to_table(_score_encoded(detector, options, first.take([0])))
    # The type is fixed before the other images are read, and any item of a list may be a stack.
    is_single_source = iterables.is_path(data) or isinstance(data, np.ndarray)
    if has_string_ids := pa.types.is_string(example["id"].type) or not is_single_source:
        example = outputs.cast_ids_to_strings(example)
    provenance = Provenance(detector.digest, options.alpha or None, None, format_current_time())
    example = outputs.attach_provenance(example, provenance)

    pipeline = beam.Pipeline(options=PipelineOptions([_LOCAL_RUNNER, *pipeline_options]))
    _ = (
        pipeline
        | beam.Create([data])
        | "List" >> beam.FlatMap(_list_batches, *shape)
        | beam.Reshuffle()
        | RunInference(DetectorHandler(workdir, options, detector.digest))
        | beam.Map(_count_and_convert, has_string_ids)
        | "Write" >> _build_sink(out, example)
    )
    result = pipeline.run()
    result.wait_until_finish()
    # Beam replaces only shards of the same count, and those of another would double the rows.
    for path in old_shards if _list_shards(out) - old_shards else ():
        path.unlink(missing_ok=True)

    def sum_counter(name: str) -> int:
        metrics = result.metrics().query(
            MetricsFilter().with_namespace(_METRICS_NAMESPACE).with_name(name)
        )
        return sum(counter.result for counter in metrics["counters"])

    return Summary(BatchStatistics(*map(sum_counter, BatchStatistics._fields)), options.alpha)
