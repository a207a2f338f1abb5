"""Where the layers of an ensemble learn: in threads, or in Ray actors. No message passes between layers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from flockcast import storage
from flockcast.batch.engines import Engine
from flockcast.regression.layer import Examples, Layer
from flockcast.transport import cluster

Learn = Callable[[slice], np.ndarray]  # those examples. It returns what `Layer.learn` does, by layer


@contextmanager
def learning(layers: list[Layer], examples: Examples, engine: Engine) -> Iterator[Learn]:
    """Once it is left, `layers` holds what was learnt."""
    count = min(engine.workers, len(layers))
    if engine.is_local:
        with ThreadPoolExecutor(count) as pool:
            yield lambda part: np.array(list(pool.map(lambda layer: layer.learn(examples.take(part)), layers)))
        return
    shares = np.array_split(np.arange(len(layers)), count)
    packed = [storage.pack(([layers[number].to_tree() for number in share], examples)) for share in shares]
    with cluster.start(RegressionActor, packed, engine.address) as call:

        def each(method: str, argument: object) -> list:
            replies = call(method, [storage.pack(argument)] * count)
            return [result for reply in replies for result in storage.unpack(reply, list)]

        yield lambda part: np.array(each("learn", (part.start, part.stop)))
        layers[:] = map(Layer.from_tree, each("to_tree", None))


class RegressionActor:
    def __init__(self, data: bytes) -> None:
        trees, fields = storage.unpack(data, tuple[list, list])
        self._layers, self._examples = [Layer.from_tree(tree) for tree in trees], Examples(*fields)

    def call(self, method: str, data: bytes) -> bytes:
        if method == "to_tree":
            return storage.pack([layer.to_tree() for layer in self._layers])
        part = self._examples.take(slice(*storage.unpack(data, tuple[int, int])))
        return storage.pack([layer.learn(part) for layer in self._layers])
