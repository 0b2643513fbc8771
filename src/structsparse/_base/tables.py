"""The names of `frames`, `lazy` and `columns`, for the files that do not import them from there yet."""

from .columns import columns_of as columns_of
from .columns import is_categorical as is_categorical
from .columns import listed_names as listed_names
from .frames import Names as Names
from .frames import column_names as column_names
from .frames import entry_names as entry_names
from .frames import index_of as index_of
from .frames import is_tabular as is_tabular
from .frames import row_labels as row_labels
from .lazy import _sliceable as _sliceable
from .lazy import in_memory as in_memory
from .lazy import is_dask as is_dask
from .lazy import is_lazy as is_lazy
from .lazy import require_paired_rows as require_paired_rows
from .lazy import rows_in_memory as rows_in_memory
from .lazy import with_checked_chunks as with_checked_chunks
from .lazy import with_known_sizes as with_known_sizes
