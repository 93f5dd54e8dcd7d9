"""A PostgreSQL server that a test may stop, and a relay that makes any server seem frozen."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

_FOUND = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))]
PG_CTL = next(filter(None, _FOUND), None)


@contextmanager
def own_server():
    """Its URL, and a function that runs its pg_ctl."""
    user = "postgres" if os.geteuid() == 0 else None  # the server will not run as root
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if user:
            shutil.chown(folder, user)

        def control(*words, check=True):
            command = [PG_CTL, "-D", "data", "-l", "log", "-s", *words]
            subprocess.run(command, cwd=folder, user=user, check=check, timeout=120)

        control("init", "-o", "-A trust -U tester -E UTF8 --no-locale --no-sync")
        with open(f"{folder}/data/postgresql.conf", "a") as settings:
            settings.write(
                f"port={port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\n"
                "fsync=off\n"  # the server is crashed, but never the machine
            )
        control("start")
        try:
            yield f"postgresql://tester:sesame@127.0.0.1:{port}/postgres", control
        finally:
            control("stop", "-m", "immediate", check=False)


class Relay:
    """Passes bytes to and from the server at a URL. Frozen, it holds them until it thaws."""

    def __init__(self, url):
        address = sa.make_url(url).update_query_dict({"sslmode": "disable"})
        self._server = address.host, address.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = address.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self._flowing, self.freeze_after, self.bytes = threading.Event(), None, 0
        self.thaw()
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self):
        self._flowing.clear()

    def thaw(self):
        self.freeze_after = None
        self._flowing.set()

    def close(self):
        self.thaw()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._server)
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pass, args=pair, daemon=True).start()

    def _pass(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(2**16):
                self._flowing.wait()
                self.bytes += len(data)
                if self.freeze_after and self.freeze_after in data:
                    self.freeze()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
