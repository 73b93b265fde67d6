"""nginx on loopback, which ends TLS and serves each service under a path of its own."""

import contextlib
import subprocess
from datetime import timedelta

from rarefed_aggregator.access.authority import Authority
from rarefed_shared.wire import keys
from tests.support import programs
from tests.support.waiting import free_port, until


@contextlib.contextmanager
def nginx(folder, ports):
    """`ports` maps paths to services. Yields the proxy's URL."""
    key, port = keys.new_key(), free_port()
    authority = Authority.create()
    (folder / "authority.pem").write_text(authority.pem)
    certificate = authority.for_server(key.public_key(), ["127.0.0.1"], timedelta(1))
    (folder / "proxy.pem").write_text(keys.certificate_pem(certificate) + keys.key_pem(key))
    places = (f"location /{p}/ {{ proxy_pass http://127.0.0.1:{n}/; }}" for p, n in ports.items())
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {"".join(f"{one}_temp_path {one};" for one in kinds)}
            server {{ listen 127.0.0.1:{port} ssl;
                ssl_certificate proxy.pem; ssl_certificate_key proxy.pem; {"".join(places)} }} }}"""
    )
    command = [programs.find("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command) as proxy:
        try:
            until(lambda: programs.is_listening(port))
            yield f"https://127.0.0.1:{port}"
        finally:
            proxy.terminate()
