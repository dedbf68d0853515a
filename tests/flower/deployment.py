"""A provisioned federation, started by the entry commands of the images."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import fedforget
from server_app.tls import private_pem, public_pem
from tests.flower.processes import COMMAND, alive, descendants, lasting_port, until, words
from tests.support import samples
from tests.support.keys import RECEIPTS_KEY

DOCKERFILE = (Path(__file__).parents[2] / "docker/Dockerfile").read_text()


def image_command(stage, instruction, **mounts):
    """ENTRYPOINT or HEALTHCHECK of a stage of the Dockerfile, with other paths for its mounts."""
    text = DOCKERFILE.replace("\\\n", "").partition(f" AS {stage}\n")[2]
    program, *arguments = json.loads(re.search(rf"^{instruction} .*?(\[.*\])$", text, re.M)[1])
    assert program == "fedforget"
    pattern = re.compile(f"/({'|'.join(mounts)})$")
    return [*COMMAND, *(pattern.sub(lambda m: str(mounts[m[1]]), word) for word in arguments)]


class Deployment:
    wary = False  # whether the sites keep their default, and do not trust the server

    def __init__(self, directory, files, host="127.0.0.1", place=lambda party: []):
        """`place` gives the words that run a command on a party's host."""
        self.directory, self.files, self.place = directory, files, place
        self.kits, self.processes = directory / "kits", {}
        ports = ("--fleet-port", lasting_port(), "--requests-port", lasting_port())
        self.provision("--server", host, *ports, "--client", *files)
        (self.kit("server") / "receipts.key").write_bytes(private_pem(RECEIPTS_KEY))
        for path in self.kits.rglob("receipts.pub"):
            path.write_bytes(public_pem(RECEIPTS_KEY.public_key()))

    def provision(self, *arguments):
        command = [*COMMAND, "provision", "--out", self.kits, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def enrol(self):
        """Each site makes its key, and the authority signs the roster."""
        for party in self.files:
            command = [*COMMAND, "make-key", self.kit(party), "--json"]
            made = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            self.provision("--key", f"{party}={made['public_key']}")

    def kit(self, party):
        return self.kits / ("server" if party == "server" else f"clients/{party}")

    def state(self, party):
        return self.directory / f"state-{party}"

    def log(self, party):
        return (self.directory / f"{party}.log").read_text()

    def start(self, party, kit=None, **settings):
        mounts = {"kit": kit or self.kit(party), "state": self.state(party)}
        if party == "server":
            command = [*image_command("server", "ENTRYPOINT", **mounts), *words(settings)]
        else:
            command = image_command("client", "ENTRYPOINT", data=self.files[party], **mounts)
            command += words(settings if self.wary else {"trust_server": True} | settings)
        (self.state(party) / "health").unlink(missing_ok=True)  # an earlier start's
        with (self.directory / f"{party}.log").open("a") as log:
            self.processes[party] = subprocess.Popen([*self.place(party), *command], stderr=log)

    def start_all(self, **settings):
        self.start("server", **samples.QUICK | settings)
        for party in self.files:
            self.start(party)

    def is_ready(self, party):
        assert self.processes[party].poll() is None, self.log(party)
        path = self.state(party) / "health"
        return path.exists() and path.read_text() == "ready"

    def probe(self, party):
        command = image_command("common", "HEALTHCHECK", state=self.state(party))
        return subprocess.run(command, capture_output=True).returncode

    def process(self, party, module):
        """A site's `supernode` or `executor`, and not the keeper around it."""
        for child in descendants(self.processes[party]):
            with suppress(psutil.Error, ValueError):
                _, _, flag, name, *_ = child.cmdline()
                if flag == "-m" and name.startswith("fedforget.flower.") and name.endswith(module):
                    return child
        return None

    def stop(self, party):
        process = self.processes.pop(party)
        started, running = descendants(process), process.poll() is None
        process.terminate()
        status = process.wait()
        assert not running or (status, alive(started)) == (0, []), self.log(party)

    def stop_all(self):
        for party in sorted(self.processes, key=lambda party: party == "server"):
            self.stop(party)

    def ask(self, party, *arguments, status=0):
        """Run a command on a party's host, with its profile."""
        kit = self.kits / party if party == "operator" else self.kit(party)
        profile = ("--profile", kit / "profile.json", "--json")
        command = [*self.place(party), *COMMAND, *arguments, *profile]
        finished = subprocess.run(command, capture_output=True, text=True)
        assert status is None or finished.returncode == status, finished.stderr
        return json.loads(finished.stdout)

    def trained(self):
        until(lambda: self.is_ready("server"))
        return until(lambda: self.ask("operator", "status")["model"], pause=1)

    def verified(self, party, request):
        receipt = self.ask(party, "receipt", request["id"])
        events = fedforget.verify(receipt, self.kits / "operator/receipts.pub")["events"]
        return [event["event"] for event in events]


@contextmanager
def deployed(*arguments, **named):
    deployment = Deployment(*arguments, **named)
    try:
        yield deployment
        deployment.stop_all()
    finally:
        for party, process in deployment.processes.items():
            process.terminate()
            process.wait()
            with suppress(OSError):
                print(party, deployment.log(party), sep="\n")
                print((deployment.state(party) / "last-crash.log").read_text())


def pieces_of(tensor):
    """SQLite splits a payload over pages, so a search must look for short pieces of it."""
    payload = tensor.numpy().tobytes()
    pieces = (payload[at : at + 256] for at in range(0, len(payload), 4000))
    return [piece for piece in pieces if len(set(piece)) > 20]
