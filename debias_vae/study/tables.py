"""Table 1 with the paper's values, the ablation table, and the metrics of all pairs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from debias_vae.baselines import BASELINES
from debias_vae.data.sources.named import get_label
from debias_vae.maths.metrics import Metrics
from debias_vae.maths.visible import VISIBLE
from debias_vae.storage import saving
from debias_vae.study import cells, typeset
from debias_vae.study.results import Results, ScoreKey

_METHOD_LABELS = {"ll": "LL", "bc": "BC", "default": "Default score"}
# The variants of the paper's method, which the ablation and Figures 8 to 10 report.
_VARIANT_PATTERN = re.compile(
    rf"(({'|'.join(VISIBLE)})_)?(ll_stretched|bc|bc_unstretched|bc_bound_.*)"
)

_PAPER_METHODS = ("ll", "bc", "ic", "lrat", "lreg", "waic")
_PAPER_ROWS = {
    "mnist": (98, 98, 97, 100, 100, 99),
    "fashion_mnist": (57, 100, 73, 99, 98, 88),
    "emnist_letters": (80, 98, 93, 100, 97, 86),
    "kmnist": (65, 74, 90, 75, 48, 75),
    "svhn": (50, 93, 53, 93, 78, 64),
    "celeba": (73, 90, 75, 63, 78, 73),
    "compcars": (78, 100, 100, 100, 100, 91),
    "gtsrb": (80, 91, 95, 88, 96, 78),
    "cifar10": (51, 63, 66, 47, 76, 51),
}
PAPER_AUROCS = {
    (name, method): auroc
    for name, row in _PAPER_ROWS.items()
    for method, auroc in zip(_PAPER_METHODS, row, strict=True)
}


def get_method_labels(results: Results) -> dict[str, str]:
    """List the columns of Table 1.

    Args:
      results: a finished study.

    Returns:
      The heading of each method that the study ran, by name and in column order.
    """
    computed = dict.fromkeys(key.method for key in results.scores)
    custom = (n for n in computed if n != "default" and not _VARIANT_PATTERN.fullmatch(n))
    labels = _METHOD_LABELS | {name: baseline.label for name, baseline in BASELINES.items()}
    order = ["ll", "bc", *BASELINES, *custom, "default"]
    return {name: labels.get(name, name) for name in order if name in computed}


def _format_mean_std(aurocs: np.ndarray) -> str:
    """Return "MEAN ± STD" over runs, or only the mean if the runs agree."""
    if not len(aurocs):
        return "not run"
    return f"{aurocs.mean():.1f}" + (
        f" ± {aurocs.std(ddof=1):.1f}" if np.ptp(aurocs) > 1e-6 else ""
    )


def _append_paper_auroc(text: str, names: Sequence[str], method: str, digits: int = 0) -> str:
    """Return `text` and the paper's mean AUROC over the data sets `names`, if it has them all."""
    aurocs = [PAPER_AUROCS.get((name, method)) for name in names]
    return text if None in aurocs else f"{text} ({np.mean(np.array(aurocs)):.{digits}f})"


def _build_table_1(results: Results) -> typeset.Table:
    """Return the AUROC % of each inlier set and method, with the paper's in parentheses."""
    methods, names = get_method_labels(results), list(results.images)
    rows = [["Inliers", *methods.values()]]
    for name in dict.fromkeys([*_PAPER_ROWS, *names]):
        aurocs = (
            _append_paper_auroc(_format_mean_std(results.get_aurocs(name, m)), [name], m)
            for m in methods
        )
        rows.append([get_label(name), *aurocs])
    means = {m: np.mean([results.get_aurocs(name, m).mean() for name in names]) for m in methods}
    return [
        *rows,
        [
            "Mean of those run",
            *(_append_paper_auroc(f"{means[m]:.1f}", names, m, 1) for m in methods),
        ],
    ]


def _build_ablation_table(results: Results) -> typeset.Table:
    """Return the effects of stretching, the correction and the logit bound on the AUROC."""
    variants = {
        "ll": "Neither",
        "ll_stretched": "Stretching alone",
        "bc_unstretched": "Correction alone",
        "bc": f"Both, logit bound {results.config.logit_bound:g}",
        **{f"bc_bound_{b:g}": f"Both, logit bound {b:g}" for b in cells.ABLATION_LOGIT_BOUNDS},
    }
    pairs = results.get_featured_pairs()
    rows = [
        [
            "AUROC %",
            *(f"{get_label(a)} against {get_label(b)}" for a, b in pairs),
            "Mean of all rows",
        ]
    ]
    for method, title in variants.items():
        mean = np.mean([results.get_aurocs(name, method).mean() for name in results.images])
        rows.append(
            [
                title,
                *(_format_mean_std(results.get_aurocs(a, method, b)) for a, b in pairs),
                f"{mean:.1f}",
            ]
        )
    return rows


def write_tables(root: Path, results: Results) -> str:
    """Write table1.md, table1.tex, table1.csv, pairs.csv and ablation.md.

    Args:
      root: the study's workdir.
      results: the finished study.

    Returns:
      Table 1 in Markdown.

    Raises:
      UserError: if `root` cannot be written.
    """
    table = _build_table_1(results)
    summary_rows: list[Sequence[object]] = [["inliers", "method", "auroc", "std", "runs", "paper"]]
    for name in results.images:
        for method in get_method_labels(results):
            aurocs = results.get_aurocs(name, method)
            std = aurocs.std(ddof=1) if len(aurocs) > 1 else None
            summary_rows.append(
                [name, method, aurocs.mean(), std, len(aurocs), PAPER_AUROCS.get((name, method))]
            )
    pair_rows: list[Sequence[object]] = [
        [*ScoreKey._fields, *Metrics._fields],
        *([*key, *pair] for key, pair in results.pair_metrics.items()),
    ]
    files = {
        "table1.md": typeset.format_markdown(table),
        "table1.tex": typeset.format_latex(table),
        "table1.csv": typeset.format_csv(summary_rows),
        "pairs.csv": typeset.format_csv(pair_rows),
        "ablation.md": typeset.format_markdown(_build_ablation_table(results)),
    }
    for name, text in files.items():
        saving.write_text(root / name, text)
    return files["table1.md"]
