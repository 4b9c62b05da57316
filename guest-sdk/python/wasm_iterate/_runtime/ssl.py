"""Takes the place of `ssl`, which this Python lacks, so that HTTP libraries can be imported and set up.

The host makes each HTTPS connection and checks its certificate, so a context's settings change nothing.
"""

import enum
from typing import Any, NoReturn

OPENSSL_VERSION = "none; the host provides TLS"
OPENSSL_VERSION_INFO = (0, 0, 0, 0, 0)
OPENSSL_VERSION_NUMBER = 0
HAS_SNI = HAS_ALPN = HAS_TLSv1_2 = HAS_TLSv1_3 = HAS_NEVER_CHECK_COMMON_NAME = True

VerifyMode = enum.IntEnum("VerifyMode", "CERT_NONE CERT_OPTIONAL CERT_REQUIRED", start=0)
Purpose = enum.Enum("Purpose", "SERVER_AUTH CLIENT_AUTH")
TLSVersion = enum.IntEnum("TLSVersion", "MINIMUM_SUPPORTED SSLv3 TLSv1 TLSv1_1 TLSv1_2 TLSv1_3 MAXIMUM_SUPPORTED")
CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED = VerifyMode
PROTOCOL_TLS = PROTOCOL_SSLv23 = 2
PROTOCOL_TLSv1_2, PROTOCOL_TLS_CLIENT, PROTOCOL_TLS_SERVER = 5, 16, 17
OP_ALL = OP_NO_COMPRESSION = OP_NO_TICKET = OP_NO_SSLv2 = OP_NO_SSLv3 = OP_NO_TLSv1 = OP_NO_TLSv1_1 = 0
VerifyFlags = enum.IntFlag("VerifyFlags", "VERIFY_X509_PARTIAL_CHAIN VERIFY_X509_STRICT")
VERIFY_X509_PARTIAL_CHAIN, VERIFY_X509_STRICT = VerifyFlags


class SSLError(OSError):
    pass


class SSLCertVerificationError(SSLError, ValueError):
    pass


class SSLEOFError(SSLError):
    pass


class SSLSyscallError(SSLError):
    pass


class SSLWantReadError(SSLError):
    pass


class SSLWantWriteError(SSLError):
    pass


class SSLZeroReturnError(SSLError):
    pass


CertificateError = SSLCertVerificationError


class SSLSocket:
    pass


class SSLObject:
    pass


class MemoryBIO:
    pass


class SSLContext:
    check_hostname = True
    verify_mode = CERT_REQUIRED
    options = verify_flags = 0
    post_handshake_auth = None

    def __init__(self, protocol: int = PROTOCOL_TLS_CLIENT) -> None:
        self.protocol = protocol

    def load_verify_locations(self, *_args: object, **_options: object) -> None:
        pass

    load_default_certs = set_default_verify_paths = set_alpn_protocols = set_ciphers = load_verify_locations

    def load_cert_chain(self, *_args: object, **_options: object) -> NoReturn:
        raise SSLError("the host makes the TLS connection, and cannot send a client certificate")

    def wrap_socket(self, *_args: object, **_options: object) -> NoReturn:
        raise SSLError("a plugin has no TLS of its own; connect without it, and grant the endpoint with --allow-tls")

    wrap_bio = wrap_socket


def create_default_context(*_args: Any, **_options: Any) -> SSLContext:
    return SSLContext()


_create_default_https_context = _create_unverified_context = _create_stdlib_context = create_default_context
