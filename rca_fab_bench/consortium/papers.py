"""The organiser's folder and the sites' invitations: who belongs, and the keys that prove it."""

import datetime
import ipaddress
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rca_fab_bench.consortium.storage import Versioned, load, store, write_private
from rca_fab_bench.errors import BenchError

MEMBERS, CERTIFICATE, KEY, ACCESS = "consortium.json", "certificate.pem", "key.pem", "access.json"
VALID_DAYS = 3650
# A site's name is also a file's name.
SITE_NAME = r"\A\w[\w.-]{0,63}\Z"

SiteName = Annotated[str, msgspec.Meta(pattern=SITE_NAME)]
Token = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Consortium(Versioned):
    """`sites` has each member's public key."""

    id: Token
    host: str
    labels: tuple[str, ...]
    sites: dict[SiteName, str]


class Invitation(Versioned):
    """`key` is the site's private key, and `certificate` the only one that the site trusts."""

    consortium: Token
    site: SiteName
    host: str
    labels: tuple[str, ...]
    certificate: str
    key: str


class Access(Versioned):
    """What a running link gives to whoever can read the organiser's folder: Flower's token, run and node numbers."""

    token: str
    run: int
    nodes: dict[str, int]


def found(folder: Path, host: str, sites: Sequence[str], labels: tuple[str, ...]) -> list[Path]:
    """Make a consortium's folder, and return its invitations."""

    def private(key: ec.EllipticCurvePrivateKey) -> bytes:
        return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    name, pem = address(host)[0], serialization.Encoding.PEM
    _check_names(sites)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BenchError(f"{folder} is in use. A consortium needs a new or empty folder.")
    key = ec.generate_private_key(ec.SECP384R1())
    certificate = _certificate(name, key).public_bytes(pem)
    write_private(folder / KEY, private(key))
    write_private(folder / CERTIFICATE, certificate)
    consortium = Consortium(secrets.token_hex(8), host, labels, {})
    paths = [folder / "invitations" / f"{site}.json" for site in sites]
    for site, path in zip(sites, paths, strict=True):
        key = ec.generate_private_key(ec.SECP384R1())
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        consortium.sites[site] = public.decode()
        store(
            path, Invitation(consortium.id, site, host, labels, certificate.decode(), private(key).decode())
        )
    store(folder / MEMBERS, consortium)
    return paths


def members(folder: Path) -> Consortium:
    return load(folder / MEMBERS, Consortium, "consortium")


def address(host: str) -> tuple[str, int]:
    """The name and the port in HOST:PORT."""
    try:
        parts = urlsplit(f"//{host}")
        if parts.hostname and parts.port and re.fullmatch(r"[A-Za-z0-9.:\[\]-]+", host):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise BenchError(f"An address is HOST:PORT, such as hub.example.org:9443, and not {host!r}.")


def _check_names(sites: Sequence[str]) -> None:
    if isinstance(sites, str) or len(sites) < 2:
        raise BenchError("A consortium needs a list of two or more sites, as in --sites A,B,C.")
    folded = [site.casefold() for site in sites]
    for site in sites:
        if not re.match(SITE_NAME, site) or folded.count(site.casefold()) > 1:
            raise BenchError(
                f"Sites need different names of up to 64 letters, digits, dots and hyphens. {site!r} is not one."
            )


def _certificate(host: str, key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "rca_fab_bench consortium")])
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(1)
    end = start + datetime.timedelta(VALID_DAYS)
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), start, end)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
    )
