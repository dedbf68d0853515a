"""Two Ray nodes of one core each, on loopback. Prints their address, and ends with Ctrl-C.

Real machines join a cluster by `ray start`, which cannot keep a second node on loopback.
"""

import os
import signal
import tempfile
import time
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # before Ray is imported
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

from ray.cluster_utils import Cluster

with tempfile.TemporaryDirectory(dir="/tmp") as home:  # Ray's socket paths must be short
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud it is in
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.update(HOME=home, RAY_TMPDIR=home)
    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, include_dashboard=False)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(cluster.address, flush=True)
        while True:
            time.sleep(1)
    except KeyboardInterrupt:
        pass
    finally:
        cluster.shutdown()
