"""Real servers on free ports of 127.0.0.1. A test is skipped if its program is not installed."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "s3cr@t/pass"
ENCODED_PASSWORD = "s3cr%40t%2Fpass"
ACCESS_KEY_ID = "dummy-key-id"
_SEARCH_DIRECTORIES = [
    Path(__file__).parents[1] / ".venv" / "programs" / "bin",  # `.ci/run` installs rclone here.
    *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
]


def require_program(*names):
    """Return the path of the first of `names` that is installed, or skip the test."""
    path = os.pathsep.join([*map(str, _SEARCH_DIRECTORIES), os.environ["PATH"]])
    program = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return program or pytest.skip(f"needs the program {names[0]}")


def wait_until(get_value, timeout_seconds=60):
    """Return the first true value of `get_value`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"no true value within {timeout_seconds} seconds"
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as reservation:
        return reservation.getsockname()[1]


@contextmanager
def start_program(arguments, ready_message="", **options):
    """Run a server inside the block, which starts once its output has `ready_message`."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, **options) as process,
    ):

        def is_ready():
            output = Path(log.name).read_text()
            assert process.poll() is None, output
            return ready_message in output

        try:
            wait_until(is_ready)
            yield
        finally:
            process.send_signal(signal.SIGQUIT)  # PostgreSQL then ends its child processes too.


@contextmanager
def start_postgresql():
    """Yield the port of a server whose user `tester` has `PASSWORD`."""
    initdb, port = Path(require_program("initdb")).resolve(), find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
            shutil.chown(Path(directory, "password"), user)
        options = {"user": user, "cwd": directory}
        arguments = ["-Ddata", "-Utester", "--pwfile=password", "-Apassword", "-EUTF8", "-N"]
        subprocess.run(
            [initdb, *arguments, "--no-locale"], check=True, stdout=subprocess.DEVNULL, **options
        )
        arguments = ["-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "-F"]
        with start_program([initdb.with_name("postgres"), *arguments], "ready to", **options):
            yield port


@contextmanager
def start_s3(directory):
    """Yield the port of an S3 server whose buckets are the subdirectories of `directory`."""
    rclone, port = require_program("rclone"), find_free_port()
    arguments = [rclone, "serve", "s3", directory, f"--addr=127.0.0.1:{port}", "--config="]
    if b"\n  s3 " not in subprocess.run([rclone, "serve", "--help"], capture_output=True).stdout:
        pytest.skip("needs rclone 1.65 or later")
    arguments += [f"--auth-key={ACCESS_KEY_ID},{PASSWORD}", "--dir-cache-time=0"]
    with start_program(arguments, "Starting s3 server"):
        yield port


def set_s3_environment(monkeypatch, port):
    """Give the client an endpoint and a key, so that it asks no other host for either."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    disable_proxies(monkeypatch)


def disable_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextmanager
def start_prometheus(directory, open_metrics):
    """Yield the port of a server that scrapes nothing, and holds the samples `open_metrics`."""
    prometheus, promtool = require_program("prometheus"), require_program("promtool")
    (directory / "prometheus.yml").write_text("{}")
    (directory / "samples").write_text(f"{open_metrics}# EOF\n")
    arguments = ["tsdb", "create-blocks-from", "--max-block-duration=54h", "openmetrics"]
    subprocess.run(
        [promtool, *arguments, "samples", "data"],
        cwd=directory,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    arguments += [f"--web.listen-address=127.0.0.1:{(port := find_free_port())}"]
    with start_program([prometheus, *arguments], "Server is ready", cwd=directory):
        yield port


@contextmanager
def start_dropping_proxy(server_port, byte_count):
    """Yield a port that relays to the server, and closes connections after `byte_count` bytes.

    The count is of all the responses together. After it, each new connection is closed at once.
    """
    remaining = [byte_count]

    def relay(source, target, budget):
        with suppress(OSError):
            while budget[0] > 0 and (block := source.recv(min(budget[0], 1 << 16))):
                budget[0] -= len(block)
                target.sendall(block)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def serve_connection(client):
        with client, socket.create_connection(("127.0.0.1", server_port)) as server:
            threading.Thread(target=relay, args=[client, server, [2**62]], daemon=True).start()
            relay(server, client, remaining)

    def accept_connections():
        with suppress(OSError):
            while client := listener.accept()[0]:
                threading.Thread(target=serve_connection, args=[client], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
