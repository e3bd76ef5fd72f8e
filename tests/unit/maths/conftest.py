import jax
import pytest


@pytest.fixture(autouse=True)
def forbid_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield
