"""A flock's private certificate authority."""

import ipaddress
import secrets
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from flockcast import storage
from flockcast.errors import InputError

AUTHORITY, AUTHORITY_KEY, CERTIFICATE, KEY = "authority.pem", "authority.key", "node.pem", "node.key"
_LIFE = 365 * 30  # days, of the authority

Parsed = TypeVar("Parsed")


def create(folder: Path) -> None:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"flockcast authority {secrets.token_hex(8)}")
    draft = _draft(name, name, key, _LIFE).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    _write(folder / AUTHORITY_KEY, key, folder / AUTHORITY, draft.sign(key, hashes.SHA256()))


def issue(folder: Path, node: str, host: str, days: int) -> None:
    """A new key and certificate in the node's folder, for the host name or address that its neighbours dial."""
    authority = _load(folder / AUTHORITY, x509.load_pem_x509_certificate)
    signer = _load(folder / AUTHORITY_KEY, lambda data: serialization.load_pem_private_key(data, None))
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise InputError(f"{folder / AUTHORITY_KEY} is not the key that flockcast init made; restore it")
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    key = ec.generate_private_key(ec.SECP256R1())
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    draft = _draft(_name(node), authority.subject, key, days)
    for extension in (x509.SubjectAlternativeName([address]), uses):
        draft = draft.add_extension(extension, critical=False)
    _write(folder / node / KEY, key, folder / node / CERTIFICATE, draft.sign(signer, hashes.SHA256()))
    storage.write(folder / node / AUTHORITY, (folder / AUTHORITY).read_bytes())


def expiry(node_folder: Path) -> datetime:
    """When the node's certificate or its authority's runs out."""
    _load(node_folder / KEY, lambda data: serialization.load_pem_private_key(data, None))
    return min(
        _load(node_folder / name, x509.load_pem_x509_certificate).not_valid_after_utc
        for name in (CERTIFICATE, AUTHORITY)
    )


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    since = now - timedelta(days=1)  # for neighbours whose clocks are behind
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), since, now + timedelta(days=days)
    )


def _write(key_path: Path, key: ec.EllipticCurvePrivateKey, path: Path, certificate: x509.Certificate) -> None:
    pem = serialization.Encoding.PEM
    storage.write(
        key_path, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()), 0o600
    )
    storage.write(path, certificate.public_bytes(pem))


def _load(path: Path, parse: Callable[[bytes], Parsed]) -> Parsed:
    try:
        return parse(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged; restore it, or use flockcast init --renew") from None
