"""The public surface, as the code has it."""

import inspect
import re
from pathlib import Path

import typer
from fastapi import FastAPI

import fedforget
import strategies
from fedforget.cli import main
from server_app.service.v1 import requests_pb2
from server_app.web import http_api
from strategies import extending
from strategies.base.strategy import UnlearningStrategy
from unlearning.export.model import ExportedModel
from unlearning.recipes.configuration import all_keys
from unlearning.registry import METHODS

PAGE = Path(__file__).parents[2] / "docs/reference.md"
# Classes that have internal members too.
MEMBERS = {
    ExportedModel: "forward prepare predict embed_text generate",
    UnlearningStrategy: "for_grid start unlearn to_module",
    extending.TaskVectorStrategy: (
        "forget estimate repeat vector_instruction plain_round estimate_rounds"
    ),
    extending.Site: "retained forgotten held_out examples",
    extending.Model: "tensors",
    extending.TaskVectorForm: "encoder scores",
}
FIELDS = {
    extending.Method: "name summary guarantee form targets needs_data options steps honours",
    extending.Round: "asks combine needs",
    extending.Cost: "rounds bytes_up bytes_down",
}


# What the reference promises in prose.
ATTRIBUTES = {
    "Site": "client form received recipe.options_for",
    "LocateResult": "holders",
    "TaskVectorStrategy": "method clients settings.options_for",
}


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(main.app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join([*path, name]), command


def usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    names = "/".join([*parameter.opts, *parameter.secondary_opts])
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return f"{names}{value}" if parameter.required else f"[{names}{value}]"


def parameters(command):
    return [parameter for parameter in command.params if not getattr(parameter, "hidden", False)]


def signature(name, function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}"


def verbs():
    return [n for kind in fedforget.Connection.__mro__ for n in vars(kind) if n[0] != "_"]


def described(name, thing):
    """Each call that it offers."""
    if thing in FIELDS:
        return [f"{name}({', '.join(FIELDS[thing].split())})"]
    if inspect.isfunction(thing):
        return [signature(name, thing)]
    if not inspect.isclass(thing):
        return [name]
    members = verbs() if thing is fedforget.Connection else MEMBERS.get(thing, "").split()
    return [signature(f"{name}.{member}", getattr(thing, member)) for member in members] or [name]


def calls(module):
    return [call for name in module.__all__ for call in described(name, getattr(module, name))]


def functions():
    things = [getattr(m, name) for m in (fedforget, extending) for name in m.__all__]
    members = [getattr(kind, name) for kind, own in MEMBERS.items() for name in own.split()]
    own = [getattr(fedforget.Connection, name) for name in verbs()]
    return [*dict.fromkeys(filter(inspect.isroutine, [*things, *members, *own]))]


def rpcs():
    for rpc in requests_pb2.DESCRIPTOR.services_by_name["Requests"].methods:
        fields = (f"{field.name}={field.number}" for field in rpc.input_type.fields)
        yield f"{rpc.name}({', '.join(fields)})"


def routes():
    (app := FastAPI()).include_router(http_api.router)
    document = app.openapi()
    for path, by_verb in document["paths"].items():
        for verb, call in by_verb.items():
            names = [one["name"] for one in call.get("parameters", ()) if one["in"] == "query"]
            if body := call.get("requestBody", {}).get("content", {}).get("application/json"):
                model = body["schema"]["$ref"].rpartition("/")[2]
                names += document["components"]["schemas"][model]["properties"]
            yield f"{verb.upper()} {path}({', '.join(names)})"


def listings():
    return {
        "commands": [
            " ".join(["fedforget", name, *map(usage, parameters(command))])
            for name, command in commands()
        ],
        "python": [*calls(fedforget), *described("model", ExportedModel)],
        "strategies": [*strategies.__all__, *described("STRATEGY", UnlearningStrategy)],
        "extending": calls(extending),
        "rpcs": list(rpcs()),
        "routes": list(routes()),
    }


def promises():
    """One line for each thing that a program may rely on, so that adding breaks none."""
    lines = {f"setting {key}" for key in all_keys()} | {f"method {name}" for name in METHODS}
    lines |= {f"attribute {of}.{name}" for of, own in ATTRIBUTES.items() for name in own.split()}
    for name, command in commands():
        options = [o for p in command.params for o in (*p.opts, *p.secondary_opts) if o[0] == "-"]
        lines |= {f"command {name} {option}".strip() for option in ("", *options)}
    for section, listed in listings().items():
        for call in listed if section != "commands" else ():
            name, _, arguments = call.removesuffix(")").partition("(")
            positional, _, named = ("*, " * (section == "routes") + arguments).partition("*, ")
            numbered = [f"{n} {a}" for n, a in enumerate(re.findall(r"[^ ,]+", positional), 1)]
            own = ["", *numbered, *re.findall(r"[^ ,]+", named)]
            lines |= {f"{section} {name} {argument}".strip() for argument in own}
    return lines


def page():
    text = PAGE.read_text()
    for name, lines in listings().items():
        marked = rf"(<!-- {name} -->\n```text\n).*?(```)"
        body = "".join(f"{line}\n" for line in lines)
        text, found = re.subn(marked, lambda m, body=body: m[1] + body + m[2], text, flags=re.S)
        assert found == 1, name
    return text
