import random
import socket
import time

import httpx

from rarefed import RarefedError


def until(condition, seconds=60):
    """The condition's first true value. A service that is not up yet counts as false."""
    end, error = time.monotonic() + seconds, None
    while time.monotonic() < end:
        try:
            if value := condition():
                return value
        except (RarefedError, OSError, httpx.TransportError) as caught:
            error = caught
        time.sleep(0.02)
    raise AssertionError(f"still not so after {seconds} s; last error: {error}")


def free_port():
    """From below the range that the system gives to outgoing connections, so none can take it."""
    while True:
        port = random.SystemRandom().randrange(12_000, 30_000)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
