"""The errors that users can mend."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

LOST_PEER = "Another process of this run stopped. Go on from the last checkpoint with --resume."


class DepthcliError(Exception):
    """Bad input. The message names the file or value and the cause; the CLI shows no traceback."""


class UsageError(DepthcliError):
    """A wrong name, option or setting."""


class Unavailable(DepthcliError):
    """Something that has to be installed, downloaded or named first."""


class RefusedPair(DepthcliError):
    """Two images that are not a rectified pair."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices) or 'none'}."
    return UsageError(f"There is no {what} called {name!r}. {hint}")


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Unavailable(
            f"This needs {module}, which did not import ({error}). "
            f'Install it with `pip install ".[{extra}]"` in the depthcli checkout.'
        ) from error
