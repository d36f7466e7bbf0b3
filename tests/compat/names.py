"""The names that scripts use, as listings, learnt by running the installed programs."""

import contextlib
import importlib
import inspect
import json
import os
import re
import subprocess

from compat.release import DEADLINE_S, output

COMMANDS = [
    *("gpudxd", "gpudxctl", "gpudx recv", "gpudx send", "gpudx selftest"),
    *("gpudx-matmul serve", "gpudx-matmul call", "gpudx-bench"),
]
FORMATS = ["auto", "custom", "raw", "rtp", "spead", "vdif", "vita49"]
MODULES = ["gpudx", "gpudx.rma", "gpudx.types"]
# Labels whose values are the product's own words.
WORDY_LABELS = {"cause", "direction", "kind", "memory", "outcome", "rule"}
JSON_TYPES = {bool: "bool", int: "integer", float: "real", str: "string"}
PROTOCOLS = re.compile(r"__(iter|next|enter|exit|dlpack|dlpack_device|array_interface)__")


def flags(spy):
    """A flag that takes a value ends in `=`."""
    for command in COMMANDS:
        found = output(*command.split(), env={**os.environ, "LD_PRELOAD": str(spy)})
        yield from ((command, flag) for flag in found.split())


def complaint(*command, env=None):
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE_S)
    assert result.returncode, command
    return result.stderr


def choices(*command, env=None):
    """What a program offers, at the end of its message, in place of a wrong word."""
    said = complaint(*command, env=env)
    offer = re.search(r"(?:it takes|it has|one of:) (.*)", said)
    assert offer, said
    return re.split(r", | and | or ", offer[1])


def json_keys(subject, value):
    """KEY:TYPE, or only KEY for a null or a container."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(f"{subject}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            kind = JSON_TYPES.get(type(item))
            yield subject, f"{key}:{kind}" if kind else key
            yield from json_keys(f"{subject}.{key}", item)


def json_lines(subject, text):
    decoder, text = json.JSONDecoder(), text.strip()
    assert text, subject
    while text:
        value, end = decoder.raw_decode(text)
        yield from json_keys(subject, value)
        text = text[end:].lstrip()


def metrics(page):
    from prometheus_client.parser import text_string_to_metric_families

    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            yield sample.name, f"({family.type})"
            yield from ((sample.name, label) for label in sample.labels)
    for label, value in sorted(set(re.findall(r'(\w+)="([^"]*)"', page))):
        if label in WORDY_LABELS:
            yield f"label {label}", value


def parameters(subject, function):
    """Each name, after its position if it may be passed by that, and with `=` if it is optional."""
    with contextlib.suppress(ValueError):
        for i, p in enumerate(inspect.signature(function).parameters.values()):
            position = "" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else f"{i}:"
            if p.name != "self":
                yield f"{subject}()", f"{position}{p.name}{'=' * (p.default is not p.empty)}"


def python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield module.__name__, name
            yield from python_object(f"{module.__name__}.{name}", getattr(module, name))


def python_object(subject, thing):
    if inspect.isfunction(thing):
        yield from parameters(subject, thing)
    elif inspect.isclass(thing) and thing.__module__.startswith("gpudx"):
        for name in [*getattr(thing, "__annotations__", ()), *vars(thing)]:
            if not name.startswith("_") or PROTOCOLS.fullmatch(name):
                yield subject, name
            if not name.startswith("_") and inspect.isfunction(vars(thing).get(name)):
                yield from parameters(f"{subject}.{name}", vars(thing)[name])
        # The other classes' constructors are private.
        if thing.__name__ in ("Queue", "View"):
            yield from parameters(subject, thing)
