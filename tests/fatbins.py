"""The GPUs that a file has kernels for. cuobjdump would miss those that libgpudx holds as data."""

import re
import struct

# A fatbin's magic number, version and header size.
START = re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16))
KINDS = {1: "compute", 2: "sm"}


def targets(data):
    """A set such as {"sm_80", "compute_80"} for each fatbin."""
    found = []
    for match in re.finditer(START, data):
        at = match.end() + 8
        end = at + struct.unpack_from("<Q", data, match.end())[0]
        found.append(set())
        while at < end:
            kind, header, size, generation = struct.unpack_from("<H2xIQ12xI", data, at)
            found[-1].add(f"{KINDS[kind]}_{generation}")
            at += header + size
    return found


def check_default(data):
    """sm_80's code also runs on sm_86 to sm_89, and the driver compiles PTX for later GPUs."""
    found = targets(data)
    assert found and all(each == {"sm_80", "sm_90", "compute_90"} for each in found), found
