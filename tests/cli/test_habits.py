import json

import click
import pytest
from click.testing import CliRunner

from depthcli.cli import main


def paths_under(command, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from paths_under(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize("path", list(paths_under(main)), ids=" ".join)
def test_every_command_has_help_with_an_example(cli, path):
    assert "  depthcli " in cli(*path, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("train ei", "eigen"),
        ("predict --model di", "dino"),
        ("eval --data sc", "scannet"),
        ("data info ny", "nyu"),
        ("train dino --data tu", "tum"),
    ],
)
def test_shell_completion(typed, offered):
    env = {
        "_DEPTHCLI_COMPLETE": "bash_complete",
        "COMP_WORDS": f"depthcli {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert f"plain,{offered}" in CliRunner().invoke(main, prog_name="depthcli", env=env).stdout.split()


def test_no_color(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in CliRunner().invoke(main, ["plugins", "list"], color=True).stdout
    assert "\x1b[" not in CliRunner().invoke(main, ["plugins", "list"], color=True, env={"NO_COLOR": "1"}).stdout


@pytest.mark.parametrize(
    "typed",
    [
        "train",
        "train --data nyu",
        "train simple",
        "train simple --data nuy",
        "eval --data nyu",
        "bench-kernel --shape 4x4",
    ],
)
def test_bad_usage_exits_with_2(cli, typed):
    assert cli(*typed.split(), status=2).stderr


def test_bench_kernel_reports_each_contestant(cli):
    found = json.loads(cli("bench-kernel", "--shape", "2x9x11", "--no-compile", "--device", "cpu", "--json").stdout)
    assert [(row["shape"], row["name"]) for row in found["results"]] == [
        ([2, 9, 11], name) for name in ("depthcli", "eager", "copy")
    ]
