"""Print a saved detector's digest, training data, config and supported alphas.

debias-vae inspect --workdir DIR
"""

import debias_vae

from . import options, shell

WORKDIR = options.define_workdir()


def main() -> None:
    """Print the detector's description."""
    from debias_vae.inference.description import describe_detector
    from debias_vae.serialization.detector_file import FORMAT_VERSION

    detector = debias_vae.load(WORKDIR.value)
    print(describe_detector(detector.state, detector.digest, FORMAT_VERSION))


if __name__ == "__main__":
    shell.run_command(main)
