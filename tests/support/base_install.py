"""A pytest plugin that finds the tests which the base install can run, wherever they are.

A test is left out if it imports a missing package itself, or is told to install an extra or a
provider's package. Any other failed import in the product still fails.
"""

import ast
from importlib.util import find_spec

import pytest

from ensprompt_chains.errors import MissingExtraError, ModelError


def imported(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def pytest_ignore_collect(collection_path):
    if collection_path.name == "evaluators":
        return True
    path = collection_path / "conftest.py" if collection_path.is_dir() else collection_path
    if path.suffix == ".py" and path.is_file():
        return any(name == "evaluators" or not find_spec(name) for name in imported(path)) or None
    return None


def pytest_runtest_setup(item):
    if "ensprompt" in item.fixturenames:
        pytest.skip("the command needs the eval extra")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    error = call.excinfo
    if error and (
        error.errisinstance(MissingExtraError)
        or (error.errisinstance(ModelError) and isinstance(error.value.__cause__, ImportError))
        or (
            error.errisinstance(ModuleNotFoundError)
            and error.traceback[-1].path.is_relative_to(item.config.rootpath / "tests")
        )
    ):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(error.value))
    return report
