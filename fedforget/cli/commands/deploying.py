"""Commands that set up and run a deployment."""

from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.arguments import gather_settings
from fedforget.cli.commands.options import AsJson, Assignments, Config, StateDir, emit
from server_app.report import terminal
from unlearning.errors import InputError

app = typer.Typer()


token_app = typer.Typer(help="Create, list and revoke tokens, on the server.", no_args_is_help=True)
app.add_typer(token_app, name="token")

KitDir = Annotated[Path, typer.Argument(metavar="KIT")]
Names = list[str] | None


@app.command()
def provision(
    out: Annotated[Path, typer.Option(help="Where the kits are, or will be.")],
    server: Annotated[
        Names, typer.Option(help="The host that clients dial.", metavar="HOST")
    ] = None,
    client: Annotated[Names, typer.Option(help="Clients to add.", metavar="NAME...")] = None,
    more_clients: Annotated[Names, typer.Argument(hidden=True, metavar="")] = None,
    revoke: Annotated[Names, typer.Option(help="A client to shut out.", metavar="NAME")] = None,
    rotate: Annotated[
        Names, typer.Option(help="server, operator, auditor or client:NAME.", metavar="PARTY")
    ] = None,
    key: Annotated[
        Names, typer.Option(help="A site's key, to put on the roster.", metavar="NAME=KEY")
    ] = None,
    fleet_port: Annotated[int | None, typer.Option(help="For nodes.  [default: 9092]")] = None,
    requests_port: Annotated[
        int | None, typer.Option(help="For requests.  [default: 50551]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make one kit for each party; later, add or revoke clients and rotate keys."""
    from fedforget.deploy import provisioning

    if more_clients and (not client or revoke or rotate or key):
        raise InputError(
            f"Say what {more_clients[0]} is: repeat --client, --revoke, --rotate or --key."
        )
    clients = [*(client or ()), *(more_clients or ())]
    changes = clients, revoke or (), rotate or (), fleet_port, requests_port, key or ()
    document = provisioning.provision(out.absolute(), server or (), *changes)
    emit(document, as_json, display.show_kits)


@app.command()
def start(
    kit: KitDir,
    settings: Assignments = None,
    config: Config = None,
    bind: Annotated[str | None, typer.Option(help="The address that a server listens on.")] = None,
) -> None:
    """Run a server's or a client's kit, supervised, until SIGINT or SIGTERM."""
    from fedforget.deploy.kits import Kit

    opened = Kit.read(kit)
    given = gather_settings(config, settings or [])
    if opened.role == "server":
        from fedforget.deploy import server

        server.run(opened, given, bind)
    elif bind:
        raise InputError("A client listens on nothing. Leave out --bind.")
    else:
        from fedforget.deploy import node

        node.run(opened, given)


@app.command()
def approve(kit: KitDir, as_json: AsJson = False) -> None:
    """Pin a client's kit to the version that is installed here."""
    from fedforget.deploy import provisioning

    emit(
        provisioning.approve(kit), as_json, lambda shown: terminal.say(f"Approved {shown['app']}.")
    )


@app.command("make-key")
def make_key(kit: KitDir, as_json: AsJson = False) -> None:
    """Make a site's own key for secure aggregation, and print its public half."""
    from fedforget.deploy import provisioning

    emit(provisioning.make_key(kit), as_json, display.show_key)


@app.command()
def unpublish(
    directory: Annotated[Path, typer.Argument(help="A directory that the site has published to.")],
    state: Annotated[Path, typer.Option(help="The site's state directory.")],
    as_json: AsJson = False,
) -> None:
    """At a site: delete the models in a directory, or declare it gone, so that no purge waits."""
    from unlearning.export.published import Published

    published = Published(directory.expanduser().absolute())
    published.end(state.expanduser())
    said = f"No purge waits for {published.directory} any more."
    emit(
        {"format": 1, "directory": str(published.directory)}, as_json, lambda _: terminal.say(said)
    )


@app.command()
def health(
    state: Annotated[Path, typer.Option(help="The state directory of a started kit.")],
    alive: Annotated[bool, typer.Option("--alive", help="Do not ask if it is ready.")] = False,
) -> None:
    """Exit with 0 if a started kit is ready, for probes."""
    from fedforget.deploy.health import require_healthy

    require_healthy(state, ready=not alive)


@token_app.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="Appears in receipts as the requester.")],
    role: Annotated[str, typer.Option(help="operator, client or auditor")],
    out: Annotated[Path, typer.Option(help="The profile to write. It holds the token.")],
    client: Annotated[str | None, typer.Option(help="The client that it speaks for.")] = None,
    state: StateDir = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and write a profile for its holder."""
    from fedforget.cli import access

    emit(access.create(state, name, role, client, out), as_json, display.show_tokens)


@token_app.command("list")
def list_tokens(state: StateDir = None, as_json: AsJson = False) -> None:
    """List the tokens."""
    from fedforget.cli import access

    emit(access.listed(state), as_json, display.show_tokens)


@token_app.command("revoke")
def revoke_token(name: str, state: StateDir = None, as_json: AsJson = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    from fedforget.cli import access

    emit(access.revoke(state, name), as_json, display.show_tokens)
