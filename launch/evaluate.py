"""Compute AUROC, AUPRC, the best F1 and the recall at each alpha. Outliers are the positive class.

debias-vae evaluate --workdir DIR --inliers SOURCE --outliers SOURCE [--outliers SOURCE ...]
                    [--masks DIR] [--out FILE.json]
"""

from absl import flags

import debias_vae

from . import options, shell

WORKDIR = options.define_workdir()
INLIERS = options.define_source("inliers", "Held-out inliers.")
OUTLIERS = flags.DEFINE_multi_string(
    "outliers", None, "A SOURCE of outliers. May be repeated.", required=True
)
MASKS = flags.DEFINE_string(
    "masks", None, "The outliers' ground-truth masks, for pixel AUROC and AUPRO. A directory."
)
OUT = flags.DEFINE_string("out", None, "Also write the metrics to FILE.json.")
SCORE_OPTIONS = options.define_score_options()


def main() -> int:
    """Print the metrics, and return the number of unreadable images."""
    from debias_vae.jobs.evaluation import evaluate_to_file

    detector = debias_vae.load(WORKDIR.value)
    kwargs = {"workdir": WORKDIR.value, "masks": MASKS.value, **SCORE_OPTIONS()}
    result = evaluate_to_file(detector, INLIERS(), OUTLIERS.value, OUT.value, **kwargs)
    print(result)
    return result.unreadable


if __name__ == "__main__":
    shell.run_command(main)
