"""The command line. Each command parses, calls the library and prints; heavy imports wait until then."""

import importlib
from typing import Any

import click

from depthcli.cli.console import show_notices
from depthcli.cli.tuning import spin_briefly
from depthcli.errors import DepthcliError, UsageError
from depthcli.plugin.registry import registry
from depthcli.text import printable

COMMANDS = ("predict", "reconstruct", "train", "eval", "data", "report", "export", "plugins", "doctor", "bench-kernel")


def _plugin_command(name: str) -> click.Command:
    """One that is broken must not stop --help from listing the rest."""
    try:
        command = registry().commands[name].load_factory()
        if not isinstance(command, click.Command):
            raise DepthcliError(f"The plugin behind {name!r} is broken: it is not a click.Command.")
    except DepthcliError as error:
        cause = error

        def fail() -> None:
            raise cause

        return click.Command(name, {"ignore_unknown_options": True, "allow_extra_args": True}, fail, help="Broken.")
    return command


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *sorted(registry().commands.entries.keys() - COMMANDS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return _plugin_command(cmd_name) if cmd_name in registry().commands else None
        command: click.Command = importlib.import_module(f"depthcli.cli.{cmd_name.replace('-', '_')}").command
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        show_notices()
        spin_briefly()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(printable(error)) from error
        except click.UsageError as error:  # its message may quote what the user typed
            message = error.format_message()
            if type(error) is click.UsageError and printable(message) != message:
                raise click.UsageError(printable(message), error.ctx) from error
            raise
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}")) from error
        except DepthcliError as error:
            raise click.ClickException(printable(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="depthcli")
def main() -> None:
    """Train, score and run networks for depth from one image and disparity from a stereo pair.

    \b
    Examples:
      depthcli predict room.jpg
      depthcli train eigen --data synthetic --epochs 2
      depthcli eval dino --data nyu --root ~/data/nyu
    """
