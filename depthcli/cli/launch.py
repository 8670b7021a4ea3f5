"""Makes this process rank 0 of several on one machine, each running the same command."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from depthcli.cli.console import notice
from depthcli.cli.tuning import keep_freed_memory
from depthcli.errors import LOST_PEER
from depthcli.threads import core_count

if TYPE_CHECKING:
    from depthcli.ops.process_group import ProcessGroup

GRACE_SECONDS = 10
LONGEST_SHARE = timedelta(days=7)


def _watch(worker: subprocess.Popen[bytes], finished: threading.Event) -> None:
    """Gloo notices a dead peer by itself. NCCL, and a process group that is still forming, would wait for long."""
    if worker.wait() != 0:
        time.sleep(GRACE_SECONDS)
        if not finished.is_set():
            notice(f"Error: {LOST_PEER}")
            os._exit(1)


@contextmanager
def as_rank_zero(devices: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // devices)))
        # A rendezvous in a file, and talking over loopback, opens no port to the network.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        os.environ.update(
            WORLD_SIZE=str(devices), RANK="0", LOCAL_RANK="0", DEPTHCLI_RENDEZVOUS=Path(folder, "rendezvous").as_uri()
        )
        command = [sys.executable, "-m", "depthcli", *sys.argv[1:]]
        ranks = map(str, range(1, devices))
        workers = [subprocess.Popen(command, env=os.environ | {"RANK": r, "LOCAL_RANK": r}) for r in ranks]
        finished = threading.Event()
        for worker in workers:
            threading.Thread(target=_watch, args=(worker, finished), daemon=True).start()
        try:
            yield
        finally:
            finished.set()
            for worker in workers:
                worker.kill()


@contextmanager
def sharing(devices: int, device: str | None) -> Iterator["ProcessGroup"]:
    """Joins torchrun's processes, or starts this many. Each does its own share, and they meet only at the end."""
    keep_freed_memory()
    with as_rank_zero(devices) if devices > 1 and "WORLD_SIZE" not in os.environ else nullcontext():
        from depthcli.ops.process_group import join_group  # torch reads its thread count as it is imported

        with join_group(device, LONGEST_SHARE) as group:
            yield group
