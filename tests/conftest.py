import pytest
from click.testing import CliRunner

import depthcli
from depthcli.cli import main
from support import TINY_RUN


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEPTHCLI_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DEPTHCLI_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Runs a command in this process. A traceback, or another exit status, fails the test."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    return depthcli.train("simple", out=tmp_path_factory.mktemp("runs") / "tiny", **TINY_RUN).folder


@pytest.fixture
def install(monkeypatch):
    """Registers specs for one test."""
    from depthcli.plugin.registry import Owner, registry

    def add(spec, package="tests"):
        (catalogue,) = (one for one in registry().catalogues if isinstance(spec, one.spec_type))
        monkeypatch.setitem(catalogue.entries, spec.name, [(spec, Owner(package, "1"))])

    return add
