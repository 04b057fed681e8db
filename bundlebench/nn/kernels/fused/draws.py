"""NumPy's SFC64 generator as one loop. It gives the same words in less than half the time."""

import numpy as np

from bundlebench.interfaces import Array
from bundlebench.nn.kernels.fused.compiling import kernel


@kernel
def _words(threads, state, out):
    a, b, c, counter = state
    for n in range(len(out)):
        word = a + b + counter + np.uint64(n)
        a, b, c = b ^ b >> np.uint64(11), c * np.uint64(9), (c << np.uint64(24) | c >> np.uint64(40)) + word
        out[n] = word


def random_words(generator: np.random.SFC64, count: int) -> Array:
    _words(generator.state["state"]["state"], words := np.empty(count, np.uint64))
    return words
