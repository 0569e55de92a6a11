"""The Python client of fourfold."""

from fourfold.buffer import Delivery
from fourfold.client import Client
from fourfold.errors import (
    AccessDenied,
    Error,
    InvalidInput,
    NotFound,
    PositionMoved,
    Refused,
    TooLarge,
    Unavailable,
)
from fourfold.monitor import Monitor
from fourfold.positions import Commit
from fourfold.removal import Removal
from fourfold.results import Check, Comparison, Curves, Report, Slice, Threshold
from fourfold.upload import RowError, SendResult, Upload

__version__ = "0.2.0"

__all__ = [
    "AccessDenied",
    "Check",
    "Client",
    "Commit",
    "Comparison",
    "Curves",
    "Delivery",
    "Error",
    "InvalidInput",
    "Monitor",
    "NotFound",
    "PositionMoved",
    "Refused",
    "Removal",
    "Report",
    "RowError",
    "SendResult",
    "Slice",
    "Threshold",
    "TooLarge",
    "Unavailable",
    "Upload",
]
