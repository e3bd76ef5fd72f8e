"""Learn more inliers, such as confirmed false alarms, without the original training set.

debias-vae update --workdir DIR --data SOURCE
"""

from . import options, shell

WORKDIR = options.define_workdir()
DATA = options.define_source("data", "Inliers. Those that the detector knows are ignored.")


def main() -> int:
    """Update the detector, and return the number of unreadable images."""
    from debias_vae.jobs.replacement import replace_detector

    images = DATA()
    old, new = replace_detector(WORKDIR.value, lambda detector: detector.update(images))
    learned_count = new.state.metadata.learned_count - old.state.metadata.learned_count
    print(f"Learned {learned_count:,} new images. The detector is in {WORKDIR.value}.")
    print(new.calibration)
    return new.state.metadata.update_unreadable_count


if __name__ == "__main__":
    shell.run_command(main)
