"""Progress bars, from the optional tqdm."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], title: str, total: int, unit: str, shown: bool, size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """The items, each of which moves a bar on by its `size` in units. The bar is closed also after an error."""
    if not shown:
        yield from items
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: install structsparse with its 'progress' extra") from error
    with tqdm(total=total, desc=title, unit=unit) as bar:
        for item in items:
            bar.update(size(item))
            yield item
