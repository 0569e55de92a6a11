"""The Python client of fourfold."""

from fourfold.buffer import Delivery
from fourfold.client import Client
from fourfold.errors import AccessDenied, Error, InvalidInput, NotFound, Refused, Unavailable
from fourfold.monitor import Monitor
from fourfold.removal import Removal
from fourfold.results import Check, Comparison, Report, Slice, Threshold
from fourfold.upload import RowError, SendResult, Upload

__version__ = "0.1.0"

__all__ = [
    "AccessDenied",
    "Check",
    "Client",
    "Comparison",
    "Delivery",
    "Error",
    "InvalidInput",
    "Monitor",
    "NotFound",
    "Refused",
    "Removal",
    "Report",
    "RowError",
    "SendResult",
    "Slice",
    "Threshold",
    "Unavailable",
    "Upload",
]
