"""What this process has allocated. Unlike resident memory, it leaves out what malloc has freed."""

import ctypes


class _Mallinfo(ctypes.Structure):
    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in NAMES.split()]


def bytes_in_use():
    """Needs glibc 2.33."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Mallinfo
    heap = mallinfo()
    return heap.uordblks + heap.hblkhd
