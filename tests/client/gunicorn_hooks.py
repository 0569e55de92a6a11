"""Has each worker of gunicorn leave a file once it has booted."""

import os
from pathlib import Path


def post_worker_init(worker):
    Path(os.environ["BOOTED_FOLDER"], f"worker-{worker.pid}").touch()
