"""`debias-vae benchmark`: compute the cells that are not cached, then write the results."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from debias_vae import errors, progress, storage
from debias_vae.config import Config
from debias_vae.data.datasets import compute_fingerprint
from debias_vae.data.display import to_uint8
from debias_vae.fitting.run import validate_config
from debias_vae.provenance import compute_code_digest, compute_digest
from debias_vae.storage import saving
from debias_vae.study import cells, custom_scores, models, results, settings, study_datasets, tables

_MAX_SAVED_IMAGES = 2000  # per test set, for the figures


def generate_cells(
    study: settings.Study, config: Config, names: Sequence[str]
) -> Iterator[settings.Cell]:
    """Enumerate the grid.

    Args:
      study: the seeds, splits and optional columns.
      config: the config of the models.
      names: the inlier data sets.

    Yields:
      Every cell, grouped by inlier set.
    """
    seeds = tuple(range(config.seed, config.seed + study.seeds))
    for name in names:
        for split in range(study.splits):
            for kind in ("corrected", "baselines"):
                yield settings.Cell(kind, name, split, seeds, config)
        for visible in study.other_visibles if name in (study.visible_data_sets or names) else ():
            visible_config = dataclasses.replace(
                config, visible=visible, steps=study.visible_steps or config.steps
            )
            yield settings.Cell("visible", name, 0, seeds[:1], visible_config)
        if study.default_score:
            default_config = Config(
                steps=study.default_steps, seed=config.seed, image_size=config.image_size
            )
            yield settings.Cell("default", name, 0, seeds[:1], default_config)


def _get_cell_path(
    root: Path, study: settings.Study, cell: settings.Cell, datasets: study_datasets.StudyDatasets
) -> Path:
    """Return the cell's cache file, named with a digest of the code, settings and images."""
    images = {"": datasets.load_train(cell.inliers), **datasets.load_test_sets(cell.inliers)}
    key: list[object] = [
        compute_code_digest(),
        cell,
        {name: compute_fingerprint(x) for name, x in images.items()},
    ]
    if cell.kind == "baselines":
        key.append(
            dataclasses.replace(
                study, baselines=(*custom_scores.get_builtin_baselines(study),), scores=()
            )
        )
    return root / "cells" / f"{cell.inliers}-{cell.kind}-{cell.split}-{compute_digest(*key)}.npz"


def _compute_cell(
    score_fn: cells.ScoreCellFn,
    root: Path,
    study: settings.Study,
    cell: settings.Cell,
    datasets: study_datasets.StudyDatasets,
) -> dict[results.ScoreKey, np.ndarray]:
    """Return the scores that `score_fn` yields for `cell`, training models as required."""
    cache = models.ModelCache(root, study, cell, datasets.load_train(cell.inliers))
    return {
        results.ScoreKey(cell.inliers, row.method, cell.split, row.seed, row.test_set): row.scores
        for row in score_fn(cache, datasets.load_test_sets(cell.inliers))
    }


def run_study(
    study: settings.Study,
    config: Config,
    data_dir: storage.PathLike,
    workdir: storage.PathLike,
    task: int = 0,
    tasks: int = 1,
) -> str:
    """Compute this task's missing cells, and write the results if no cell remains.

    Args:
      study: the extent of the grid.
      config: the config of the models.
      data_dir: the directory of the data sets.
      workdir: the directory for the caches, scores and tables.
      task: the index of this task in a job array. It computes every `tasks`-th cell.
      tasks: the size of the job array.

    Returns:
      Table 1 in Markdown, or a message with the number of remaining cells.

    Raises:
      UserError: if `task`, a setting, a data set or a custom score is invalid, or training fails.
    """
    if not 0 <= task < tasks:
        raise errors.UserError(f"task must be from 0 to {tasks - 1}, not {task}.")
    custom = custom_scores.load_custom_scores(study)
    for visible in (config.visible, *study.other_visibles):
        validate_config(dataclasses.replace(config, visible=visible))
    datasets = study_datasets.StudyDatasets(study, config, storage.as_path(data_dir))
    root, paths = saving.create_directory(workdir), {}
    grid = list(generate_cells(study, config, datasets.names))
    for index, cell in enumerate(grid):
        path = paths[cell] = _get_cell_path(root, study, cell, datasets)
        if index % tasks == task and not path.exists():
            progress.log_message(f"Cell {index + 1} of {len(grid)}: {path.stem}")
            results.write_scores(
                path, _compute_cell(cells.CELL_KINDS[cell.kind], root, study, cell, datasets)
            )
    if missing_count := sum(not path.exists() for path in paths.values()):
        return (
            f"{missing_count} of {len(grid)} cells remain for other tasks. "
            "The last task to finish writes the tables."
        )
    scores = {key: v for path in paths.values() for key, v in results.read_scores(path)[0].items()}
    # Custom scores are never cached, since no key can cover all the code that they call.
    for cell in (cell for cell in grid if cell.kind == "baselines" and custom):
        scores |= _compute_cell(
            functools.partial(cells.score_custom, custom), root, study, cell, datasets
        )
    images = {
        name: to_uint8(datasets.load_test(name)[:_MAX_SAVED_IMAGES]) for name in datasets.names
    }
    study_results = results.Results(config, scores, images)
    results.write_results(root, study_results)
    return tables.write_tables(root, study_results)
