"""Train and calibrate a detector on inliers. The same command resumes a stopped run.

debias-vae train --data SOURCE --workdir DIR [--config NAME_OR_FILE] [--config.FIELD=VALUE ...]
"""

from absl import flags

import debias_vae
from debias_vae import progress

from . import options, shell

DATA = options.define_source("data", "The inliers.")
WORKDIR = options.define_required(
    "workdir", "Output directory for checkpoints, logs and the detector."
)
CONFIG = options.define_config()
CALIBRATION = options.define_source(
    "calibration", "Held-out inliers for p-values, instead of a split of --data.", required=False
)
BASELINES = flags.DEFINE_list(
    "baselines", [], "Also train models for these baselines: ic, ic_jpeg2000, lrat, lreg, waic."
)
DISTRIBUTED = flags.DEFINE_boolean(
    "distributed", False, "Train on all hosts of a TPU pod or SLURM job."
)
COORDINATOR_ADDRESS = flags.DEFINE_string("coordinator_address", None, "HOST:PORT of process 0.")
NUM_PROCESSES = flags.DEFINE_integer(
    "num_processes", None, "The process count, with --coordinator_address."
)
PROCESS_ID = flags.DEFINE_integer(
    "process_id", None, "This process's index, with --coordinator_address."
)


def main() -> int:
    """Train the detector, and return the number of unreadable images."""
    config = CONFIG()
    from debias_vae import distributed

    distributed.initialize_runtime(
        DISTRIBUTED.value, COORDINATOR_ADDRESS.value, NUM_PROCESSES.value, PROCESS_ID.value
    )
    detector = debias_vae.fit(
        DATA(),
        config=config,
        workdir=WORKDIR.value,
        calibration=CALIBRATION(),
        baselines=BASELINES.value,
    )
    metadata = detector.state.metadata
    if progress.is_primary_host():
        trained_count = metadata.image_count - metadata.excluded_count + metadata.learned_count
        print(f"Trained on {trained_count:,} images. The detector is in {WORKDIR.value}.")
        print(detector.calibration)
    return metadata.unreadable_count + metadata.calibration_unreadable_count


if __name__ == "__main__":
    shell.run_command(main)
