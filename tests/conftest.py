import os

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

from nas_jax.data import read, split
from tests import instant_pool

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True, scope="session")
def own_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def strict_dtypes():
    """For our own layers. optax's Adam does not pass it."""
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(scope="session")
def digits():
    return split(read("digits"), 0, lambda _: None)


@pytest.fixture
def arrays():
    """Real digits with a test split of their own."""
    loaded = load_digits()
    x, y = loaded.images.astype(np.uint8), loaded.target
    return {"x_train": x[:700], "y_train": y[:700], "x_test": x[700:1701], "y_test": y[700:1701]}


@pytest.fixture
def world(monkeypatch):
    return instant_pool.install(monkeypatch)
