"""The recall after training on defects, a second product or foreign images."""

import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

import debias_vae
from benchmarks.harness import fast_fitting, internals
from benchmarks.harness.datasets import load_dataset, load_photo_task
from benchmarks.harness.detectors import fit_detector, fit_photo_detector
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Rows, Section, Table

_DEFECT_TASKS = ("bottle", "pill", "juice_bottle", "commutator", "steel_surface")
_DEFECT_FRACTIONS = (0.02, 0.05)
_PRODUCT_PAIRS = (("bottle", "pill"), ("pill", "screw"), ("steel_surface", "juice_bottle"))
_PRODUCT_FRACTIONS = (0.1, 0.5)
_SMALL_PAIRS = (("fashion_mnist", "kmnist"), ("cifar10", "svhn"), ("mnist", "emnist_letters"))
_SMALL_COUNT, _FOREIGN_COUNT = 2000, 80


def _flag(detector: debias_vae.Detector, images: Sequence[pathlib.Path] | np.ndarray) -> np.ndarray:
    return detector.score(images, scores=["score"]).outlier


def _replace_images(
    rng: np.random.Generator, images: Sequence[pathlib.Path], others: Sequence[pathlib.Path]
) -> list[pathlib.Path]:
    """Return `images` with `others` at random indices."""
    mixed = np.array(images, object)
    mixed[rng.permutation(len(images))[: len(others)]] = others
    return mixed.tolist()


def _measure_defects(options: Options) -> Table:
    """Return the recall on the other defects, as a mean over `--rounds` draws."""

    def generate_rows() -> Rows:
        recalls = []
        for name in options.tasks or _DEFECT_TASKS:
            task = load_photo_task(options, name)
            clean_flags, row = _flag(fit_photo_detector(options, name), task.bad), []
            for fraction in _DEFECT_FRACTIONS:
                count, draws = round(fraction * len(task.train)), []
                for rng in map(np.random.default_rng, range(options.rounds)):
                    planted, others = np.split(rng.permutation(len(task.bad)), [count])
                    train = _replace_images(rng, task.train, [task.bad[i] for i in planted])
                    flags = _flag(debias_vae.fit(train), [task.bad[i] for i in others])
                    draws.append([clean_flags[others].mean(), flags.mean()])
                row += [*(100 * np.mean(draws, axis=0))]
            recalls.append(row)
            yield [name, *row]
        yield ["Mean", *np.mean(recalls, axis=0)]

    titles = [f"{x:.0%}: {kind}" for x in _DEFECT_FRACTIONS for kind in ("clean", "with defects")]
    return Table(["Recall %", *titles], generate_rows())


def _measure_products(options: Options) -> Table:
    def generate_rows() -> Rows:
        for first_name, second_name in _PRODUCT_PAIRS:
            first, second = (load_photo_task(options, name) for name in (first_name, second_name))
            clean_recall = 100 * _flag(fit_photo_detector(options, first_name), first.bad).mean()
            for fraction in _PRODUCT_FRACTIONS:
                others = second.train[: round(fraction * len(first.train))]
                detector = debias_vae.fit(
                    _replace_images(np.random.default_rng(0), first.train, others)
                )
                false_alarms = (
                    f"{_flag(detector, x.good).sum()} of {len(x.good)}" for x in (first, second)
                )
                recall = 100 * _flag(detector, first.bad).mean()
                yield [
                    f"{first_name}, {fraction:.0%} {second_name}",
                    clean_recall,
                    recall,
                    *false_alarms,
                ]

    header = ["Training set", "Clean recall %", "Recall %", "False alarms, first", "Second"]
    return Table(header, generate_rows())


def _measure_foreign(options: Options) -> Table:
    def generate_rows() -> Rows:
        for name, foreign_name in _SMALL_PAIRS:
            inliers, foreign = (load_dataset(options, x) for x in (name, foreign_name))
            clean = inliers.train[-_SMALL_COUNT:]
            mixed = np.concatenate([clean[_FOREIGN_COUNT:], foreign.train[-_FOREIGN_COUNT:]])
            detectors = [fit_detector(options, name, images) for images in (clean, mixed)]
            yield [
                f"{name}, 4% {foreign_name}",
                *(100 * _flag(detector, foreign.test[:1000]).mean() for detector in detectors),
                *map(internals.get_excluded_count, detectors),
                100 * _flag(detectors[1], inliers.test).mean(),
            ]

    header = ["Clean recall %", "Recall %", "Excluded if clean", "Excluded", "False alarms %"]
    return Table(["2,000 images", *header], generate_rows())


SECTIONS: Mapping[str, Section] = {
    "defects": fast_fitting.cache_features(_measure_defects),
    "products": fast_fitting.cache_features(_measure_products),
    "foreign": _measure_foreign,
}
