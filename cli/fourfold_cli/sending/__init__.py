"""From a file to a monitor: which columns, which classes, the upload, and what became of it."""

from fourfold_cli.sending.job import SendJob
from fourfold_cli.sending.upload import send_files

__all__ = ["SendJob", "send_files"]
