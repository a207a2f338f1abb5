"""The time zones in the schema that pandas and Polars keep in a Parquet file. DuckDB passes it over.

It is a FlatBuffer, laid out by Arrow's Message.fbs and Schema.fbs. Reading this little of it spares users pyarrow.
"""

import base64
import struct
from typing import NamedTuple

HEADER = 2  # the fields' numbers: of a Message,
FIELDS = 1  # of a Schema,
NAME, KIND, TYPE = 0, 2, 3  # of a Field,
ZONE = 1  # and of a Timestamp
TIMESTAMP = 10  # among the kinds
CONTINUATION = b"\xff" * 4  # before a message's length, since Arrow 0.15


def zones(encoded: bytes) -> dict[str, str]:
    """By column. A schema that cannot be read has none."""
    try:
        message = _Pointer(base64.b64decode(encoded).removeprefix(CONTINUATION)[4:], 0).followed()
        fields = message.field(HEADER).followed().field(FIELDS).followed().items()
        stamps = {field: field.field(TYPE).followed() for field in fields if field.field(KIND).read("B") == TIMESTAMP}
        return {field.field(NAME).text(): own.field(ZONE).text() for field, own in stamps.items() if own.slot(ZONE)}
    except (ValueError, struct.error):
        return {}


class _Pointer(NamedTuple):
    data: bytes
    at: int

    def read(self, code: str, after: int = 0) -> int:
        return int(struct.unpack_from("<" + code, self.data, self.at + after)[0])

    def moved(self, by: int) -> "_Pointer":
        return _Pointer(self.data, self.at + by)

    def followed(self) -> "_Pointer":
        return self.moved(self.read("I"))

    def slot(self, number: int) -> int:
        """How far into this table a field lies, or 0 if it is absent."""
        slots, place = self.moved(-self.read("i")), 4 + 2 * number
        return slots.read("H", place) if place < slots.read("H") else 0

    def field(self, number: int) -> "_Pointer":
        return self.moved(self.slot(number))

    def items(self) -> list["_Pointer"]:
        return [self.moved(4 + 4 * number).followed() for number in range(self.read("I"))]

    def text(self) -> str:
        string = self.followed()
        return self.data[string.at + 4 : string.at + 4 + string.read("I")].decode()
