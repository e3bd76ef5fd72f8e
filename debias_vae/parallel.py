"""Threads that work ahead of their caller, with a bounded number of items in memory."""

import collections
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def map_ordered[In, Out](
    function: Callable[[In], Out], items: Iterable[In], thread_count: int
) -> Iterator[Out]:
    """Apply `function` to `items` in threads, reading at most `2 * thread_count` items ahead.

    Args:
      function: The function to apply.
      items: Its inputs.
      thread_count: The size of the thread pool.

    Yields:
      The results, in the order of `items`.
    """
    items = iter(items)
    head = list(itertools.islice(items, 2))
    if len(head) < 2:  # threads would cost more than one item's work
        yield from map(function, head)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(function, item) for item in itertools.chain(head, items))
        pending = collections.deque(itertools.islice(futures, 2 * thread_count))
        try:
            while pending:
                pending.extend(itertools.islice(futures, 1))
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def prefetch_batches[In](items: Iterable[In], max_prefetch: int) -> Iterator[list[In]]:
    """Read `items` in a background thread, and yield those that are available.

    The thread starts one item ahead, and reads further ahead only if the caller falls behind.

    Args:
      items: An iterable that may block. An exception that it raises is raised again here.
      max_prefetch: The maximum number of items to read ahead.

    Yields:
      Non-empty lists of consecutive items.
    """
    buffer: queue.SimpleQueue[Any] = queue.SimpleQueue()
    free_slots, stopped, sentinel = threading.Semaphore(1), threading.Event(), object()
    failures: list[BaseException] = []

    def produce_items(iterator: Iterator[In]) -> None:
        try:
            while (
                free_slots.acquire()
                and not stopped.is_set()
                and (item := next(iterator, sentinel)) is not sentinel
            ):
                buffer.put(item)
        except BaseException as error:
            failures.append(error)
        buffer.put(sentinel)

    threading.Thread(target=produce_items, args=[iter(items)], daemon=True).start()
    prefetch_count = 1
    try:
        while True:
            batch = [buffer.get(), *(buffer.get() for _ in range(buffer.qsize()))]
            if batch[-1] is sentinel:
                yield from filter(None, [batch[:-1]])
                break
            increment = (
                min(prefetch_count, max_prefetch - prefetch_count)
                if len(batch) == prefetch_count
                else 0
            )
            prefetch_count += increment
            free_slots.release(len(batch) + increment)
            yield batch
    finally:
        stopped.set()
        free_slots.release()
    if failures:
        raise failures[0]


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, which a scheduler may have limited."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1
