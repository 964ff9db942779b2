"""A PostgreSQL and a Temporal server that a test may kill and start again."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time

import pytest

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


def program(name):
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"The program {name} is not on PATH.")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, port, command, probe, crash_signal, **options):
        self.port, self._command, self._probe, self._signal, self._options = port, command, probe, crash_signal, options

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, **self._options)
        while subprocess.run(self._probe, capture_output=True).returncode:
            assert self._process.poll() is None, f"{self._command[0]} did not start"
            time.sleep(0.2)

    def send(self, number):
        self._process.send_signal(number)

    def crash(self):
        self.send(self._signal)
        self._process.wait()

    @contextlib.contextmanager
    def running(self):
        try:
            self.start()
            yield self
        finally:
            self.crash()


@contextlib.contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as data:
        if _USER:
            shutil.chown(data, _USER)
        port, options = free_port(), {"user": _USER, "cwd": data}
        create = [program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        probe = [program("pg_isready"), "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
        # SIGQUIT ends every process of the server at once, and the next start recovers as from a crash.
        with Server(port, command, probe, signal.SIGQUIT, **options).running() as server:
            yield server


@contextlib.contextmanager
def temporal():
    with tempfile.TemporaryDirectory() as data:
        port = free_port()
        command = [program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        command += ["--db-filename", f"{data}/temporal.db", "--log-level", "never"]
        probe = [program("temporal"), "operator", "namespace", "describe", "-n", "default"]
        with Server(port, command, [*probe, "--address", f"127.0.0.1:{port}"], signal.SIGKILL).running() as server:
            yield server
