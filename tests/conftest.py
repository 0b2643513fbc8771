import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# An editable install recompiles at import. That must happen once, before the processes of `-n` start.
import structsparse_ext  # noqa: F401

pytest_plugins = ["selection"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("STRUCTSPARSE_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
