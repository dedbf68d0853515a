"""Commands that simulate a federation, or tell what one could do."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fedforget import display
from fedforget.arguments import gather_settings
from fedforget.cli.commands.options import AsJson, Assignments, Clients, Config, emit
from fedforget.flower.importing import uncollected
from server_app.report import results
from unlearning.protocol.documents import Json

app = typer.Typer()

Cluster = Annotated[str | None, typer.Option(help="A Ray cluster to run on.", metavar="HOST:PORT")]


def _launch(given: Json, clients: int | None, ray: str | None, as_json: bool) -> None:
    from fedforget.launcher.simulation import Simulation

    with closing(Simulation(ray)) as simulation:
        simulation.start()
        with uncollected():
            from fedforget.launcher.supervisor import launch
        state, summary = launch(given, clients, simulation)
    emit(
        summary, as_json, lambda shown: results.show_summary(shown, detailed=not given.get("serve"))
    )
    print(f"State: {state.directory}", file=sys.stderr)
    if state.report.exists():
        print(f"Report: {state.report}", file=sys.stderr)


@app.command()
def run(
    settings: Assignments = None,
    clients: Clients = None,
    config: Config = None,
    ray: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a federation: train, forget, and compare with retraining."""
    _launch(gather_settings(config, settings or []), clients, ray, as_json)


@app.command()
def serve(
    settings: Assignments = None,
    clients: Clients = None,
    config: Config = None,
    ray: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a federation, and keep it running for requests."""
    _launch(gather_settings(config, settings or []) | {"serve": True}, clients, ray, as_json)


@app.command()
def methods(as_json: AsJson = False) -> None:
    """List the methods and what each can do."""
    from unlearning.registry import METHODS, load_method

    listed = [
        {
            "name": method.name,
            "summary": method.summary,
            "targets": list(method.targets),
            "tasks": list(method.tasks),
            "guarantee": method.guarantee,
            "preparation": method.preparation,
            "needs_data": method.needs_data,
            "settings": [f"{method.name}.{key}" for key in method.options.names()],
        }
        for method in map(load_method, METHODS)
    ]
    emit({"format": 1, "methods": listed}, as_json, display.show_methods)


@app.command()
def check(
    settings: Assignments = None,
    kit: Annotated[Path | None, typer.Option(help="Check this kit and its connection.")] = None,
    clients: Clients = None,
    config: Config = None,
    state: Annotated[Path | None, typer.Option(help="Verify a stopped party's state.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test the data, the device and the settings, or a state, and list every problem."""
    from fedforget.cli import checking

    try:
        document = checking.check(gather_settings(config, settings or []), kit, clients, state)
    except checking.ChecksFailed as failure:
        if not as_json:
            display.show_checks(failure.document)
        raise
    emit(document, as_json, display.show_checks)


@app.command()
def bench(
    file: Annotated[Path, typer.Argument(help="Methods, targets and seeds, in TOML.")],
    out: Annotated[Path | None, typer.Option(help="[default: bench-results/NAME]")] = None,
    data: Annotated[Path, typer.Option(help="Where the file's data paths start.")] = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the work.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare methods. After an interruption, the same command goes on."""
    from fedforget.bench import running

    emit(running.bench(file, out, data, dry_run), as_json, display.show_bench)
