"""Keeps NumPy's and SciPy's BLAS on one thread. Their idle threads spin, which halves torch's speed in between."""

from contextlib import ContextDecorator, ExitStack
from threading import Lock

import scipy.linalg  # noqa: F401  (the controller finds only the libraries that are loaded)
from threadpoolctl import ThreadpoolController


class SerialBlas(ContextDecorator):
    """The limit is the whole process's, so the first thread to enter sets it, and the last to leave lifts it."""

    def __init__(self) -> None:
        self.libraries = ThreadpoolController().select(internal_api="openblas")
        self.lock, self.limit, self.inside = Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.limit.enter_context(self.libraries.limit(limits=1))
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.limit.close()


serial_blas = SerialBlas()
