"""Wall-clock timers. The reference drivers use them too, so this module needs only Python."""

import statistics
import time
from collections.abc import Callable, Mapping

type Timer = Callable[[], float]


def time_call(function: Callable[[], object], repeats: int = 1, warmups: int = 0) -> float:
    """Measure the wall-clock time of a function.

    Args:
      function: The work to time. It must block until its result is ready.
      repeats: The number of timed calls.
      warmups: The number of untimed calls before those.

    Returns:
      The median duration of a timed call, in seconds.
    """
    for _ in range(warmups):
        function()
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def run_interleaved[Key](timers: Mapping[Key, Timer], rounds: int) -> dict[Key, float]:
    """Call each timer once per round, so that a drift in machine speed affects all of them.

    The order is reversed in every other round, so that no timer is always first.

    Args:
      timers: Functions that each return one measurement.
      rounds: The number of calls of each timer.

    Returns:
      The median measurement of each timer, under its key.
    """
    samples: dict[Key, list[float]] = {key: [] for key in timers}
    for round_index in range(rounds):
        for key in list(timers)[:: -1 if round_index % 2 else 1]:
            samples[key].append(timers[key]())
    return {key: statistics.median(values) for key, values in samples.items()}
