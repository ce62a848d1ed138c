"""A private certificate authority, with one server and one client."""

from __future__ import annotations

import ssl
import subprocess
from pathlib import Path

from remote.process import HOST


class Certificates:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.authority, authority_key = self._issue("authority", "keyUsage=keyCertSign")
        signer = ("-CA", str(self.authority), "-CAkey", str(authority_key))
        leaf = "basicConstraints=CA:false"
        self.server, self.server_key = self._issue(
            "server", leaf, f"subjectAltName=IP:{HOST}", signer=signer
        )
        self.client, self.client_key = self._issue(
            "client", leaf, "extendedKeyUsage=clientAuth", signer=signer
        )

    def _issue(
        self, name: str, *extensions: str, signer: tuple[str, ...] = ()
    ) -> tuple[Path, Path]:
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", *signer]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        command += ["-keyout", str(key), "-out", str(certificate)]
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    def context(self, ask_for_client: bool = False) -> ssl.SSLContext:
        """Return the server's side of TLS."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.server, self.server_key)
        if ask_for_client:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self.authority)
        return context
