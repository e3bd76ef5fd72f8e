"""Replace or extend a detector's calibration set, or store its default alpha.

debias-vae calibrate --workdir DIR [--data SOURCE [--add]] [--alpha A]
"""

from absl import flags

from . import options, shell

WORKDIR = options.define_workdir()
DATA = options.define_source(
    "data", "Inliers. Training images among them are excluded.", required=False
)
ADD = flags.DEFINE_boolean("add", False, "Extend the calibration set instead of replacing it.")
ALPHA = flags.DEFINE_float("alpha", None, "Store this as the detector's default alpha.")


def main() -> int:
    """Recalibrate the detector, and return the number of unreadable images."""
    from debias_vae.jobs.calibration import recalibrate_workdir

    detector = recalibrate_workdir(WORKDIR.value, DATA(), ADD.value, ALPHA.value)
    print(detector.calibration)
    return detector.state.metadata.calibration_unreadable_count if DATA() else 0


if __name__ == "__main__":
    shell.run_command(main)
