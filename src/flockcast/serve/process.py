"""What a gateway and a node each set for their whole process."""

import logging
import signal


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def catch_stop_signals() -> list[int]:
    """Returns a list that fills when SIGTERM or SIGINT comes."""
    caught: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: caught.append(number))
    return caught
