"""Random numbers for a user's ``random_state``."""

import numpy as np
from sklearn.utils import check_random_state

RandomStateLike = int | np.random.RandomState | None


def local_random_state(random_state: RandomStateLike) -> np.random.RandomState:
    """For None, take fresh entropy. That leaves NumPy's global generator as it was."""
    return np.random.RandomState() if random_state is None else check_random_state(random_state)


def draw_seed(random_state: RandomStateLike) -> int:
    return int(local_random_state(random_state).randint(2**31 - 1))
