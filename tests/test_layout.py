"""Packages keep to each other's exported names, and every public name explains itself."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import bayesarms
from bayesarms.serving import DurableAgent

SOURCE = Path(bayesarms.__file__).parent
PACKAGES = sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
FRONTS = ["simulation", "evaluation", "experiments", "serving", "console"]
PYTHONS_OWN = {"_replace", "_asdict", "_fields", "_make"}  # of every namedtuple


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in PYTHONS_OWN


def defined_names(trees):
    """Every name that some code gives to a function, a class, a variable or an attribute."""
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names |= {node.attr} if getattr(node.value, "id", None) == "self" else set()
    return names


def trespasses(package, trees):
    """Where a package's code reaches for a private attribute or module that is not its own."""
    own = defined_names(trees.values())
    for path, tree in trees.items():
        for node in ast.walk(tree):
            used = []
            if isinstance(node, ast.Attribute):
                used = [node.attr]
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
                used = [arg.value for arg in node.args[1:2] if isinstance(arg, ast.Constant)]
            for name in used:
                if is_private(name) and name not in own:
                    yield f"{path}:{node.lineno} {name}"
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    foreign = parts[0] == "bayesarms" and parts[1:2] != [package]
                    if foreign and any(map(is_private, parts)):
                        yield f"{path}:{node.lineno} {'.'.join(parts)}"


@pytest.mark.parametrize("package", PACKAGES)
def test_no_package_touches_another_s_private_names(package):
    paths = (SOURCE / package).rglob("*.py")
    trees = {path.name: ast.parse(path.read_text("utf-8")) for path in paths}
    assert list(trespasses(package, trees)) == []


@pytest.mark.parametrize(
    "code",
    [
        "agent._engine",
        "agent._engine = None",
        "getattr(agent, '_engine')",
        "from bayesarms.agents._base import BaseAgent",
        "from bayesarms.agents import _base",
        "import bayesarms.agents._base",
    ],
)
def test_the_check_notices_a_trespass(code):
    assert len(list(trespasses("serving", {"sample.py": ast.parse(code)}))) == 1


def test_the_root_has_no_loose_modules():
    assert [path.name for path in SOURCE.glob("*.py")] == ["__init__.py"]


MODULES = [bayesarms, *(importlib.import_module(f"bayesarms.{name}") for name in FRONTS)]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
STACKING = set(vars(bayesarms.learners.Stackable))  # for whoever adds a built-in learner
OPTIONAL = ("probabilities", "importance_weights", "draws_needed", "exploration")  # see Policy


def inherited_doc(kind, name):
    methods = (vars(base).get(name) for base in (*kind.__mro__, bayesarms.Policy))
    return next(filter(None, (inspect.getdoc(method) for method in methods if method)), None)


def public_functions():
    """Each public function, constructor and method, with the docstring that an editor shows."""
    for name, thing in PUBLIC.items():
        if not inspect.isclass(thing):
            yield name, thing, inspect.getdoc(thing)
            continue
        if issubclass(thing, Exception):
            continue
        if "Attributes:" not in thing.__doc__ and not getattr(thing, "_is_protocol", False):
            yield name, thing, thing.__doc__
        for key, method in inspect.getmembers(thing, callable):
            ours = str(getattr(method, "__module__", "")).startswith("bayesarms")
            if ours and not key.startswith("_") and key not in (*STACKING, *OPTIONAL):
                yield f"{name}.{key}", method, inherited_doc(thing, key)


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_and_is_in_the_reference(name):
    assert ">>>" in PUBLIC[name].__doc__
    if (reference := SOURCE.parent.parent / "docs" / "reference.md").exists():
        assert re.search(rf"::: bayesarms[\w.]*\.{name}\n", reference.read_text("utf-8"))


def test_every_public_function_lists_its_arguments_and_result():
    lacking = []
    for name, function, doc in public_functions():
        signature = inspect.signature(function)
        listed = re.findall(r"^\s+\**(\w+):", doc or "", re.MULTILINE)
        arguments = [key for key in signature.parameters if key not in ("self", "args", "kwargs")]
        lacking += [f"{name}({key})" for key in arguments if key not in listed]
        returns = signature.return_annotation not in (None, "None", inspect.Signature.empty)
        returns &= not name.startswith("AsyncDurableAgent.") or not isinstance(
            getattr(DurableAgent, name.split(".")[1], None), property
        )  # an awaited property is described as what it gives
        if not doc or (returns and not inspect.isclass(function) and "Returns:" not in doc):
            lacking.append(f"{name}()")
    assert not lacking, ", ".join(lacking)
