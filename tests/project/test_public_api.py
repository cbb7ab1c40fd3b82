"""The public names, signatures, flags and default metrics, which released programs rely on.

public_api.txt only ever grows: a signature that gains optional arguments gets a new line, and keeps its old one.
`python -m tests.project.test_public_api` adds the lines that the present code needs.
"""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import streammetrics as sm
from streammetrics._cli.options import streammetrics as command_line

PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    own = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in own.parameters.values()]
    return str(own.replace(parameters=[p for p in bare if p.name != "self"], return_annotation=own.empty))


def is_standard(member):
    """Slots, and what every mapping or sequence has."""
    return inspect.ismemberdescriptor(member) or getattr(member, "__module__", None) == "collections.abc"


def members(name, kind):
    for attribute, value in inspect.getmembers(kind):
        inherited = any(
            getattr(base, attribute, None) is value
            for base in kind.__bases__
            if base.__name__ in (*sm.__all__, "Module")
        )
        if not attribute.startswith("_") and not inherited and not is_standard(value):
            yield f"{name}.{attribute}{signature(value) if inspect.isfunction(value) else ''}"


def describe(name, value):
    if not inspect.isclass(value):
        yield name + signature(value)
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        yield from (f"{name}.{attribute}" for attribute in vars(value) if not attribute.startswith("_"))
    else:
        yield name if value in (sm.Accumulator, sm.Result) else name + signature(value.__init__)
        yield from members(name, value)


def public_api():
    for suffix in ("", ".torch", ".dask", ".lightning", ".prometheus"):
        module = importlib.import_module("streammetrics" + suffix)
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    windowed = sm.Binary(window=sm.TimeWindow("1h"))
    yield from members("compute_groups()", type(windowed.compute_groups()))
    yield from members("history()", type(windowed.history()))
    yield from members("compare()", type(sm.compare(windowed, windowed)))
    for task, labels in [(sm.Binary, (0, 1)), (sm.Multiclass, 3), (sm.Multilabel, 3)]:
        for kind in ("labels", "scores", "probabilities", "logits"):
            yield f"defaults of {task.__name__}, {kind}: {' '.join(task(labels=labels, input=kind).compute())}"
    for task in (sm.Regression, sm.Summary, sm.Ranking, sm.Forecast):
        yield f"defaults of {task.__name__}: {' '.join(task().compute())}"
    for name, command in sorted(command_line.commands.items()):
        for parameter in command.params:
            value = "" if getattr(parameter, "is_flag", True) else " VALUE"
            spellings = "/".join([*parameter.opts, *parameter.secondary_opts])
            yield f"streammetrics {name} {spellings}{value}{' (required)' if parameter.required else ''}"


def still_works(pinned, present):
    """Whether a line is a present one, but for later optional arguments or an option that is no longer required."""
    name = pinned.partition("(")[0]
    if pinned.endswith(" (required)") or not present.startswith(name + "("):
        return pinned in (present, present + " (required)")
    old, new = (ast.parse(f"def f({line.partition('(')[2]}: pass").body[0].args for line in (pinned, present))
    described = [
        {a.arg: d and ast.dump(d) for a, d in zip(each.kwonlyargs, each.kw_defaults, strict=True)}
        for each in (old, new)
    ]
    kept = described[0].items() <= described[1].items() and all(
        described[1][k] for k in described[1].keys() - described[0]
    )
    while len(new.args) > len(old.args) and new.defaults and not old.vararg:
        del new.args[-1], new.defaults[-1]
    old.kwonlyargs = new.kwonlyargs = old.kw_defaults = new.kw_defaults = []
    return kept and ast.dump(old) == ast.dump(new)


def test_every_public_name_is_pinned_and_every_pinned_one_still_works():
    pinned, present = PINNED.read_text("utf-8").splitlines(), list(public_api())
    assert not set(present) - set(pinned)
    assert not [line for line in set(pinned) - set(present) if not any(still_works(line, now) for now in present)]


@pytest.mark.parametrize(
    "now", ["f(a, *, b=2)", "f(a, *, b=1, c)", "f(x, *, b=1)", "f(a)", "f(a, c, *, b=1)", "g(a, *, b=1)"]
)
def test_a_break_is_noticed(now):
    assert still_works("f(a, *, b=1)", "f(a, d=0, *, c=0, b=1)") and not still_works("f(a, *, b=1)", now)


def test_the_package_shows_nothing_else():
    assert set(dir(sm)) == {*sm.__all__, "__version__"}
    files = {path.name for path in Path(sm.__file__).parent.glob("[!_]*")}
    assert files == {"torch.py", "dask.py", "lightning.py", "prometheus.py", "py.typed"}


if __name__ == "__main__":
    known = PINNED.read_text("utf-8").splitlines()
    PINNED.write_text("\n".join(dict.fromkeys([*known, *public_api()])) + "\n", "utf-8")
