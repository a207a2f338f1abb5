"""An episode as each kind of webhook takes it. A site's name stays text: it makes no link, mention or formatting."""

import html
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from flockcast.model.monitors.episodes import Episode, record
from flockcast.readings.calendar import Calendar

Json = dict[str, Any]

DISCORD_LENGTH = 2_000  # characters in a message, beyond which it is refused
_BREAK = "\N{ZERO WIDTH SPACE}"
_DOMAINS = {
    "hooks.slack.com": "slack",
    "discord.com": "discord",
    "discordapp.com": "discord",
    "chat.googleapis.com": "google",
    "webhook.office.com": "teams",
    "logic.azure.com": "teams",  # Workflows, before they moved to the next
    "api.powerplatform.com": "teams",
}


def format_of(url: str) -> str:
    """What the URL's host shows it to be."""
    parts = urlsplit(url)
    found = next((name for domain, name in _DOMAINS.items() if f".{parts.hostname}".endswith(f".{domain}")), "json")
    return "slack" if found == "discord" and parts.path.endswith("/slack") else found  # Discord's imitation of it


def payload(episode: Episode, calendar: Calendar | None) -> Json:
    """The episode's fields, with a `text` that stands by itself in a chat. Every format is made from this."""
    fields = record(episode, calendar)
    site = f"{html.escape(_code_span(episode.site), quote=False)}, " if episode.site else ""
    if episode.ended is not None:
        return fields | {"text": f"Ended: {site}at {fields['ended']}. At {fields['raised']}: {episode.text}"}
    event = " Other sites had the same at that time." if episode.event else ""
    return fields | {"text": f"{episode.kind.capitalize()}: {site}at {fields['raised']}. {episode.text}{event}"}


def _code_span(name: str) -> str:
    return "`" + " ".join(name.replace("`", "'").split()).replace("@", f"@{_BREAK}") + "`"


def _unescaped(message: Json) -> str:
    """For a chat that shows &amp; as it is. Its mentions begin with <, as in <users/all>."""
    return html.unescape(message["text"]).replace("<", f"<{_BREAK}")


def _teams(message: Json) -> Json:
    """An Adaptive Card. A TextRun, unlike a TextBlock, is not read as Markdown."""
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": _unescaped(message).replace("`", "")}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


FORMATS: dict[str, Callable[[Json], Json]] = {
    "json": lambda message: message,
    "slack": lambda message: {"text": message["text"]},
    "teams": _teams,
    "discord": lambda message: {"content": _unescaped(message)[:DISCORD_LENGTH], "allowed_mentions": {"parse": []}},
    "google": lambda message: {"text": _unescaped(message)},  # it refuses any key that it does not know
}
