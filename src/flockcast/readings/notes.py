"""The notes of a job's parts, as those of the whole."""

import re
from collections.abc import Iterable

# A note that counts sites or rows has its count after a colon or after "Skipped", and may go on to an example.
_COUNT = re.compile(r"(.*?(?:: |^Skipped ))(\d+(?:,\d{3})*)((?:[.,]$|[.,] | rows| \().*|\.)", re.DOTALL)
_EXAMPLE = re.compile(r"(?:(?<= such as )|(?<=^The site )(?!.* joins\.$)).*", re.DOTALL)


def together(notes: Iterable[str]) -> list[str]:
    """Notes that differ only in their count and their example become one, with the sum and the first example."""
    firsts: dict[str, tuple[str, str]] = {}
    counts: dict[str, int] = {}
    for note in notes:
        if match := _COUNT.fullmatch(note):
            firsts.setdefault(match[1], (match[1], match[3]))
            counts[match[1]] = counts.get(match[1], 0) + int(match[2].replace(",", ""))
        else:
            firsts.setdefault(re.sub(r"'[^']*'|[\d,]+", "", note) if _EXAMPLE.search(note) else note, (note, ""))
    return [f"{head}{counts[key]:,}{tail}" if key in counts else head for key, (head, tail) in firsts.items()]
