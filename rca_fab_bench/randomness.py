"""Counter-based random numbers: each one is a pure function of a key and a position.

Nothing here has state, so a draw cannot depend on run order, on what else is in a batch or on a
library's version. The hash is SplitMix64 (Steele, Lea and Flood, 2014). It is not cryptographic.
Every function takes one key or an array of keys, and adds a last axis of `count` values.
"""

import functools
import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@functools.lru_cache(maxsize=4096)
def key(*path: int | str) -> int:
    """The key of the stream that `path` names, such as `key(seed, "noise", 3)`."""
    digest = hashlib.blake2b("\0".join(map(str, path)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def bits_at(keys: ArrayLike, positions: ArrayLike) -> Keys:
    """The 64 random bits at `positions` of the streams `keys`, broadcast. They serve as keys in turn."""
    steps = (np.array(positions, np.uint64, ndmin=1) + np.uint64(1)) * _GOLDEN
    z = np.asarray(keys, np.uint64) + steps
    z ^= z >> np.uint64(30)
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


def bits(keys: ArrayLike, count: int, start: int = 0) -> Keys:
    """`count` 64-bit words of each stream, from the one at `start`."""
    return bits_at(np.asarray(keys, np.uint64)[..., None], np.arange(start, start + count, dtype=np.uint64))


def uniform(keys: ArrayLike, count: int, start: int = 0) -> NDArray[np.float64]:
    """Uniform numbers strictly between 0 and 1."""
    return ((bits(keys, count, start) >> np.uint64(12)) + 0.5) * 2.0**-52


def normal(keys: ArrayLike, count: int, start: int = 0) -> NDArray[np.float64]:
    """Standard normal numbers, by the Box-Muller transform."""
    pairs = uniform(keys, 2 * count, 2 * start)
    return np.sqrt(-2 * np.log(pairs[..., ::2])) * np.cos(2 * np.pi * pairs[..., 1::2])


def permutation(keys: ArrayLike, count: int) -> NDArray[np.int64]:
    """A uniformly random order of `range(count)`."""
    # With the index in the low bits there are no ties, and a plain sort (far faster than argsort) will do.
    low = np.uint64((1 << count.bit_length()) - 1)
    words = bits(keys, count)
    words &= ~low
    words |= np.arange(count, dtype=np.uint64)
    words.sort(axis=-1)
    words &= low
    return words.view(np.int64)
