"""`depthcli bench`: each feature beside a peer or a floor, in the same run.

It times the core's inner parts, so unlike other plugins it imports them.
"""

from collections.abc import Callable

from depthcli import CommandSpec, hookimpl


@hookimpl
def register_commands(register: Callable[[CommandSpec], None]) -> None:
    register(CommandSpec("bench", "Time features beside a peer.", "depthcli_bench.command:command"))
