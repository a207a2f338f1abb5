"""What the two connections to the broker have in common."""

import ssl

from paho.mqtt import client as paho

from flockcast.errors import InputError
from flockcast.serve.gateway.serving import Serving
from flockcast.transport.addresses import host_and_port

KEEPALIVE = 30  # seconds
OWN_TOPICS = ("forecasts", "alerts", "episodes", "rejected")  # under the prefix


def with_credentials(client: paho.Client, serving: Serving) -> paho.Client:
    if serving.mqtt_user:
        client.username_pw_set(serving.mqtt_user, serving.mqtt_password())
    if serving.mqtt_ca:
        try:
            authority = None if serving.mqtt_ca == "system" else serving.mqtt_ca
            client.tls_set(authority, serving.mqtt_cert, serving.mqtt_key)
        except (ssl.SSLError, OSError) as error:
            raise InputError(f"cannot use the files of --mqtt-ca, --mqtt-cert and --mqtt-key: {error}") from None
    return client


def address(serving: Serving) -> tuple[str, int]:
    assert serving.mqtt
    return host_and_port(serving.mqtt)
