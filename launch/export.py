"""Write a detector as one file that runs with JAX alone.

debias-vae export --workdir DIR --out FILE --frame_size HEIGHT,WIDTH [--platforms cpu,cuda,tpu]
"""

from absl import flags

import debias_vae

from . import options, shell

WORKDIR = options.define_workdir()
OUT = options.define_required("out", "The file to write, for jax.export.deserialize.")
FRAME_SIZE = options.define_required("frame_size", "HEIGHT,WIDTH of the frames, in pixels.")
PLATFORMS = flags.DEFINE_list("platforms", "cpu,cuda,tpu", "The device types that can run it.")
ALPHA = options.define_alpha()


def main() -> None:
    """Export the detector."""
    detector = debias_vae.load(WORKDIR.value)
    detector.export(
        OUT.value, frame_size=FRAME_SIZE.value, platforms=PLATFORMS.value or (), alpha=ALPHA.value
    )
    print(f"Exported detector {detector.digest} to {OUT.value}.")


if __name__ == "__main__":
    shell.run_command(main)
