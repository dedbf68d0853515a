"""Certificates: a private authority's, and a server's under it."""

import datetime
import ipaddress
import socket
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import (
    CertificateIssuerPrivateKeyTypes,
    CertificatePublicKeyTypes,
)

from server_app.state import State
from unlearning.io.files import write_file

_VALID_FOR = datetime.timedelta(days=3650)
_LONGEST_NAME = 64  # that X.509 allows
WILDCARDS = ("0.0.0.0", "::")
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"
_KEY_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def private_pem(key: CertificateIssuerPrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: CertificatePublicKeyTypes) -> bytes:
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def split_pem(both: bytes) -> tuple[bytes, bytes]:
    """A key, and the certificate that follows it."""
    key, mark, certificate = both.partition(_CERTIFICATE)
    return key, mark + certificate


def names_in(pem: bytes) -> list[x509.GeneralName]:
    """The hosts of the first certificate."""
    extensions = x509.load_pem_x509_certificate(pem).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [name for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def issue_certificate(state: State, host: str) -> tuple[bytes, bytes]:
    """A key and certificate: a kit's, or new ones for `host` under the state's own authority."""
    if state.certificate.exists():
        return split_pem(state.certificate.read_bytes())
    key_path = state.authority_key
    if not state.authority.exists():
        key, certificate = new_authority()
        write_file(key_path, key)
        write_file(state.authority, certificate)
    hosts = [name for name in (host, socket.gethostname()) if name not in WILDCARDS]
    return new_certificate(key_path.read_bytes(), state.authority.read_bytes(), hosts)


def certificate_file(state: State, host: str, name: str) -> Path:
    """Write a key and certificate into one file, for a server that reads them only from disk."""
    write_file(path := state.keys / name, b"".join(issue_certificate(state, host)))
    return path


def public_name(state: State, host: str) -> str:
    """What remote callers dial, when the service listens on `host`."""
    if not state.certificate.exists():
        return socket.gethostname() if host in WILDCARDS else host
    return str(names_in(issue_certificate(state, host)[1])[0].value)


def new_authority(
    name: str = "fedforget authority", constraints: x509.NameConstraints | None = None
) -> tuple[bytes, bytes]:
    """Its key and its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = name[:_LONGEST_NAME]
    signing = dict.fromkeys(_KEY_USES, False) | {"key_cert_sign": True, "crl_sign": True}
    builder = (
        _builder(name, _subject(name), key, _VALID_FOR)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.KeyUsage(**signing), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    builder = builder.add_extension(constraints, critical=True) if constraints else builder
    certificate = builder.sign(key, hashes.SHA256())
    return private_pem(key), certificate.public_bytes(serialization.Encoding.PEM)


def new_certificate(
    authority_key: bytes,
    authority: bytes,
    hosts: list[str],
    valid_for: datetime.timedelta = _VALID_FOR,
) -> tuple[bytes, bytes]:
    """A server's key and certificate. It names loopback too, for the commands on its machine."""
    signer = serialization.load_pem_private_key(authority_key, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    names = map(_name, dict.fromkeys([*hosts, "localhost", "127.0.0.1", "::1"]))
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    issuer_name = x509.load_pem_x509_certificate(authority).subject
    certificate = (
        _builder("fedforget server", issuer_name, key, valid_for)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(issuer, critical=False)
        .add_extension(
            x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return private_pem(key), certificate.public_bytes(serialization.Encoding.PEM)


def _builder(
    name: str, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, valid_for: datetime.timedelta
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=_subject(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),  # callers' clocks may be behind
        not_valid_after=now + valid_for,
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
