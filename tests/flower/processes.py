"""Running the real command, and watching the processes that it starts."""

import json
import random
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

import fedforget

COMMAND = [sys.executable, "-P", "-m", "fedforget"]


def words(settings):
    return [
        f"{key.replace('__', '.').replace('_', '-')}={value}" for key, value in settings.items()
    ]


def run(state, clients=3, **settings):
    arguments = ["run", "--json", "--clients", str(clients), f"state={state}", *words(settings)]
    finished = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def install(project, target):
    """Build a project without the network, and put it into a directory."""
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    pip = [sys.executable, "-m", "pip", "install", "-q", *offline]
    subprocess.run([*pip, "--target", target, project], check=True)


def lasting_port():
    """A free one below those that the system hands out, which no connection takes meanwhile."""
    while True:
        with suppress(OSError):
            port = random.SystemRandom().randrange(10_000, 32_000)
            socket.create_server(("127.0.0.1", port)).close()
            return port


def until(condition, seconds=240, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


@contextmanager
def paused(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def server_app(process, state):
    """The descendant that holds the state's lock."""
    for child in descendants(process):
        with suppress(psutil.Error):
            if any(file.path == str(state / "server.lock") for file in child.open_files()):
                return child
    return None


def kill_everything(process):
    for victim in [psutil.Process(process.pid), *descendants(process)]:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    process.wait()


@contextmanager
def serving(state, clients=3, *options, **settings):
    """Yields the launcher and a connection. On leaving, checks that SIGTERM ends everything."""
    arguments = [
        "serve",
        "--clients",
        str(clients),
        *options,
        f"state={state}",
        "listen=127.0.0.1:0",
    ]
    process = subprocess.Popen([*COMMAND, *arguments, *words(settings)], stdout=subprocess.DEVNULL)
    try:
        until(lambda: process.poll() is not None or server_app(process, state))
        assert process.poll() is None
        with fedforget.connect(state) as connection:
            yield process, connection
    finally:
        started, killed = descendants(process), process.poll() is not None
        process.terminate()
        status = process.wait()
    assert killed or (status, alive(started)) == (0, [])
