"""Makes this process the leader of several on one machine, each running the same command."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthcli.cli.console import notice
from depthcli.errors import LOST_PEER
from depthcli.progress import core_count

GRACE_SECONDS = 10


def _watch(follower: subprocess.Popen[bytes], finished: threading.Event) -> None:
    """Gloo notices a dead peer by itself. NCCL, and a team that is still forming, would wait for long."""
    if follower.wait() != 0:
        time.sleep(GRACE_SECONDS)
        if not finished.is_set():
            notice(f"Error: {LOST_PEER}")
            os._exit(1)


@contextmanager
def leading(devices: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // devices)))
        # Meeting in a file, and talking over loopback, opens no port to the network.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        os.environ.update(
            WORLD_SIZE=str(devices), RANK="0", LOCAL_RANK="0", DEPTHCLI_MEETING=Path(folder, "team").as_uri()
        )
        command = [sys.executable, "-m", "depthcli", *sys.argv[1:]]
        ranks = map(str, range(1, devices))
        followers = [subprocess.Popen(command, env=os.environ | {"RANK": r, "LOCAL_RANK": r}) for r in ranks]
        finished = threading.Event()
        for follower in followers:
            threading.Thread(target=_watch, args=(follower, finished), daemon=True).start()
        try:
            yield
        finally:
            finished.set()
            for follower in followers:
                follower.kill()
