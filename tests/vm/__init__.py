"""A Linux guest under QEMU, for what needs systemd as PID 1, kernel modules or emulated devices.

    with Guest(systemd=True) as guest:
        guest.run("systemctl is-active systemd-journald")

The guest has Debian's kernel and this host's /usr. What it writes there, and anywhere but in
`guest.share`, is lost. It has no network device.
"""

from .guest import Guest, GuestError
from .image import why_no_vm
from .rdma import CUT_LINK, MEND_LINK, add_soft_roce

__all__ = ["CUT_LINK", "MEND_LINK", "Guest", "GuestError", "add_soft_roce", "why_no_vm"]
