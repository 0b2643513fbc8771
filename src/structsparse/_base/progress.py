"""Progress bars, from the optional tqdm."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int, unit: str, shown: bool = True) -> Iterator[Callable[[int], object]]:
    """Gives the function that moves it on by so many units. It is closed also after an error."""
    if not shown:
        yield lambda steps: None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: install structsparse with its 'progress' extra") from error
    with tqdm(total=total, desc=title, unit=unit) as bar:
        yield bar.update
