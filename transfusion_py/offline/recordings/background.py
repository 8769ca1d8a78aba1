"""Reads ahead on a thread, so that unpacking a bag overlaps the work on its clouds."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Yield the same items, and fetch the next while one is in use. No item may be None."""
    with ThreadPoolExecutor(1, "read_ahead") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
