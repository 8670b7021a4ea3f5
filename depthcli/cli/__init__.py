"""The command line. Each command parses, calls the library and prints; heavy imports wait until then."""

import importlib
from typing import Any

import click

from depthcli.cli.console import clean, show_notices
from depthcli.errors import DepthcliError, UsageError

COMMANDS = ("predict", "train", "eval", "data", "report", "export", "plugins", "doctor", "bench", "bench-kernel")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"depthcli.cli.{cmd_name.replace('-', '_')}").command
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        show_notices()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(clean(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(clean(f"{where}{error.strerror or error}")) from error
        except DepthcliError as error:
            raise click.ClickException(clean(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="depthcli")
def main() -> None:
    """Train, score and run networks for depth from one picture and disparity from a stereo pair.

    \b
    Examples:
      depthcli predict room.jpg
      depthcli train eigen --data synthetic --epochs 2
      depthcli eval dino --data nyu --root ~/data/nyu
    """
