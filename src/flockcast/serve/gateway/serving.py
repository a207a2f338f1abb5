"""The flags of a gateway that are not about its model. `--help` reads this file."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from flockcast.errors import InputError
from flockcast.options.flags import Flag
from flockcast.options.layout import Layout

Text = str | None
FILES = ("token_file", "tls_cert", "tls_key", "mqtt_password_file", "mqtt_ca", "mqtt_cert", "mqtt_key")


class Serving(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each may change at a restart, and `none` puts a text back to its default. Secrets stay in their own files."""

    listen: Annotated[str, Flag("HOST:PORT", "Where to serve HTTP. Beyond loopback it needs a token.")] = (
        "127.0.0.1:8750"
    )
    lateness: Annotated[int, Flag("STEPS", "How late a row may come, or be corrected.")] = 48
    duplicates: Annotated[
        Text, Flag("mean|sum|min|max", "Combine the readings that fall in one step.", default="the last stands")
    ] = None
    fill: Annotated[Text, Flag("last|NUMBER", "What a step with no reading holds.", default="it is missing")] = None
    token_file: Annotated[Text, Flag("FILE", "Holds the token of requests.", default="$FLOCKCAST_TOKEN")] = None
    tls_cert: Annotated[Text, Flag("FILE", "Serve HTTPS with this certificate.")] = None
    tls_key: Annotated[Text, Flag("FILE", "Its key, if that is in another file.")] = None
    mqtt: Annotated[Text, Flag("HOST:PORT", "An MQTT broker, to take rows from and publish to.")] = None
    mqtt_topic: Annotated[str, Flag("FILTER", "Where rows come. Its wildcards name the site.")] = "flockcast/rows/#"
    mqtt_prefix: Annotated[str, Flag("TOPIC", "Forecasts and alerts are published under this.")] = "flockcast"
    mqtt_user: Annotated[Text, Flag("NAME", "The user at the broker.")] = None
    mqtt_password_file: Annotated[
        Text, Flag("FILE", "Holds that user's password.", default="$FLOCKCAST_MQTT_PASSWORD")
    ] = None
    mqtt_ca: Annotated[Text, Flag("FILE|system", "Use TLS, and trust this authority.")] = None
    mqtt_cert: Annotated[Text, Flag("FILE", "A certificate to show the broker.")] = None
    mqtt_key: Annotated[Text, Flag("FILE", "Its key, if that is in another file.")] = None

    def __post_init__(self) -> None:
        Layout(duplicates=self.duplicates, fill=self.fill, lateness=self.lateness)  # which checks them
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key needs --tls-cert")
        if (self.mqtt_key and not self.mqtt_cert) or (self.mqtt_cert and not self.mqtt_ca):
            raise InputError("--mqtt-key needs --mqtt-cert, and that needs --mqtt-ca")
        if not self.mqtt_prefix or {"#", "+", "\0"} & set(self.mqtt_prefix):
            raise InputError(f"--mqtt-prefix must be a topic with no wildcard, not {self.mqtt_prefix!r:.40}")
        levels = self.mqtt_topic.split("/")
        if levels[-1] == "#":
            levels.pop()
        plain = [level for level in levels if level != "+"]
        if not self.mqtt_topic or self.mqtt_topic.startswith("$") or {"#", "+", "\0"} & set("".join(plain)):
            raise InputError(f"--mqtt-topic must be a filter such as plant/+/load, not {self.mqtt_topic!r:.40}")

    def token(self) -> str | None:
        return _secret(self.token_file, "FLOCKCAST_TOKEN")

    def mqtt_password(self) -> str | None:
        return _secret(self.mqtt_password_file, "FLOCKCAST_MQTT_PASSWORD")


def _secret(file: str | None, variable: str) -> str | None:
    if file is None:
        return os.environ.get(variable) or None
    if not (secret := Path(file).read_text("utf-8", "replace").strip()):
        raise InputError(f"{file} is empty; put the secret in it")
    return secret
