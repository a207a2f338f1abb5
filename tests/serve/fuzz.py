"""Feeds the gateway's parsers mangled bodies, under caps on memory and time: python tests/serve/fuzz.py [COUNT]"""

import logging
import random
import resource
import sys
from contextlib import suppress

from flockcast.errors import InputError
from flockcast.serve.engine.parsing import Reader, split
from flockcast.serve.engine.rows import Row
from flockcast.serve.flock.model import from_flags
from flockcast.serve.http import line_protocol


def fuzz(count):
    model = from_flags({"target": "a.y", "time": "time", "site": "site", "every": "1h", "past": "x"})
    reader, rng = Reader(model.columns, model.calendar, limits=("x", None), containing=True), random.Random(0)
    good = b"m,site=good a.y=1 1709294400"
    seeds = b'm\\ 1,site=a\\,b a.y=1.5,x=3i,s="q\\"\n",b=T 1709294400', b'{"site":"a","time":1709294400,"a":{"y":1}}'
    pieces = [bytes([byte]) for byte in b' ,="\\\n\r\0\xff#-.eiu[]{}:'] + [
        b"9" * 30,
        b"1e999",
        b"NaN",
        b"null",
        b"[" * 2000,
    ]
    bodies = [
        b'm a="' * 200_000,
        b"\\" * 2_000_000,
        b"\n" * 4_000_000,
        b"m " + b"a=1," * 240_000 + b"a.y=1",
        b"=" * 10**6,
        b'" b="\n' * 90_000,
    ]
    for _ in range(count):
        body = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(body) + 1)
            body[at : at + rng.choice([0, 1, 10])] = rng.choice(pieces)
        bodies.append(bytes(body))
    for body in bodies:
        rows = reader.batch(line_protocol.read(body + b"\n" + good, "s", reader).items)
        assert rows[-1].site == "good", body[:200]
        with suppress(InputError):
            rows += reader.batch(split(body))
        assert all(isinstance(row, Row) or 0 < len(str(row)) < 300 for row in rows), body[:200]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    logging.disable()
    fuzz(int(sys.argv[1]) if sys.argv[1:] else 3_000)
