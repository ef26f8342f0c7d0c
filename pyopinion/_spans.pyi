import numpy as np
from numpy.typing import NDArray

def forward_backward(
    potentials: NDArray[np.float64], weights: NDArray[np.float64], lengths: NDArray[np.int64]
) -> tuple[float, NDArray[np.float64], NDArray[np.float64]]:
    """From positive potentials [tokens, tags] and weights [from, to]; tag 0 precedes a sentence.

    Returns the log partition function summed over the sentences, each token's marginals, and the
    expected count of each pair of tags.
    """
