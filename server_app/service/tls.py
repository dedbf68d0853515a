"""The request service's certificate, made on first start."""

import datetime
import ipaddress
import socket

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes

from server_app.state import State
from unlearning.files import write_file

_VALID_FOR = datetime.timedelta(days=3650)
WILDCARDS = ("0.0.0.0", "::")


def private_pem(key: CertificateIssuerPrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def issue_certificate(state: State, host: str) -> tuple[bytes, bytes]:
    """A key and certificate for `host`, under the state's own authority, which profiles trust."""
    authority_key, authority = _authority(state)
    key = ec.generate_private_key(ec.SECP256R1())
    hosts = {"localhost", "127.0.0.1", "::1", socket.gethostname(), host} - set(WILDCARDS)
    certificate = (
        _builder("fedforget server", authority.subject, key)
        .add_extension(x509.SubjectAlternativeName(map(_name, sorted(hosts))), critical=False)
        .add_extension(
            x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
        .sign(authority_key, hashes.SHA256())
    )
    return private_pem(key), certificate.public_bytes(serialization.Encoding.PEM)


def _authority(state: State) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key_path = state.keys / "ca.key"
    if not state.authority.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _builder("fedforget authority", _subject("fedforget authority"), key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(key, hashes.SHA256())
        )
        write_file(key_path, private_pem(key))
        write_file(state.authority, certificate.public_bytes(serialization.Encoding.PEM))
    stored = serialization.load_pem_private_key(key_path.read_bytes(), None)
    assert isinstance(stored, ec.EllipticCurvePrivateKey)
    return stored, x509.load_pem_x509_certificate(state.authority.read_bytes())


def _builder(
    name: str, issuer: x509.Name, key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=_subject(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),  # callers' clocks may be behind
        not_valid_after=now + _VALID_FOR,
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
