"""From a file to a monitor: which columns, which classes, the upload, and what became of it."""

from fourfold_cli.sending.job import Job
from fourfold_cli.sending.upload import send_file

__all__ = ["Job", "send_file"]
