"""Random choices that depend on a seed and a text, and on nothing else."""

import struct
from hashlib import shake_128


def draw(count: int, population: int, *, seed: int, text: str) -> list[int]:
    """Distinct numbers below `population`. A larger `count` extends a smaller one's list.

    The `random` module promises no stable sample across Python versions, and a saved recipe
    must give the same prompt for good.
    """
    count = min(count, population)
    stream = shake_128(f"{seed}\0{text}".encode(errors="surrogatepass")).digest(8 * count)
    moved: dict[int, int] = {}  # A Fisher-Yates shuffle that stores only what it swapped.
    drawn = []
    for position, bits in enumerate(struct.unpack(f"<{count}Q", stream)):
        other = position + bits % (population - position)
        drawn.append(moved.get(other, other))
        moved[other] = moved.get(position, position)
    return drawn
