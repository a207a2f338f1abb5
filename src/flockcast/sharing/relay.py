"""Many sites take one another's beliefs at once, in place."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel

_SPARE = -1


def relay(array: np.ndarray, takers: np.ndarray, givers: np.ndarray, part: int = 0, parts: int = 1) -> None:
    """`array[takers] = array[givers]`, without a copy of them all. Threads may each do one part of every row."""
    rows = array.reshape(len(array), array[0].size).view(np.uint8)
    width = rows.shape[1]
    _copy(rows, _order(len(rows), takers, givers), part * width // parts, (part + 1) * width // parts)


@kernel
def _order(count: int, takers: np.ndarray, givers: np.ndarray) -> np.ndarray:
    """Pairs of a row to write and a row to read, in an order that reads each row before it is overwritten."""
    source, readers = np.full(count, _SPARE), np.zeros(count, np.int64)
    for number, taker in enumerate(takers):
        source[taker] = givers[number]
        readers[givers[number]] += 1
    moves, made = np.empty((2 * len(takers), 2), np.int64), 0
    for row in takers:  # chains, from the end that nobody reads
        while source[row] != _SPARE and readers[row] == 0:
            giver = source[row]
            made = _note(moves, made, row, giver)
            source[row] = _SPARE
            readers[giver] -= 1
            row = giver
    for start in takers:  # what is left is cycles, and each goes through the spare row
        if source[start] == _SPARE:
            continue
        made = _note(moves, made, _SPARE, start)
        row = start
        while source[row] != _SPARE:
            giver = source[row]
            made = _note(moves, made, row, _SPARE if giver == start else giver)
            source[row] = _SPARE
            row = giver
    return moves[:made]


@inline
def _note(moves: np.ndarray, made: int, target: int, source: int) -> int:
    moves[made, 0] = target
    moves[made, 1] = source
    return made + 1


@kernel
def _copy(rows: np.ndarray, moves: np.ndarray, start: int, end: int) -> None:
    spare = np.empty(end - start, np.uint8)
    for move in moves:
        target = spare if move[0] == _SPARE else rows[move[0]][start:end]
        source = spare if move[1] == _SPARE else rows[move[1]][start:end]
        for i in range(len(target)):
            target[i] = source[i]
