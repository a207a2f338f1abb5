"""The forms of a gateway's answers."""

import json
from collections.abc import Sequence

from fastapi import Response


class JsonReply(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        """In ASCII, which any text that a sender thought of can be written in."""
        return json.dumps(content, separators=(",", ":")).encode()


def page(key: str, items: Sequence[object], offset: int, limit: int, total: int) -> JsonReply:
    return JsonReply({key: items, "total": total, "next": offset + limit if offset + limit < total else None})


def later(reason: str) -> JsonReply:
    return JsonReply({"error": reason}, 503, {"Retry-After": "1"})
