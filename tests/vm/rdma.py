"""Soft-RoCE in a guest: rxe0 on `wire0` with 192.0.2.1, and rxe1 on `wire1` with 192.0.2.2."""

MACS = ["02:00:00:00:00:01", "02:00:00:00:00:02"]


def neighbours(macs):
    """A script that tells each end where the other is."""
    return "".join(
        f"ip neigh replace 192.0.2.{2 - end} lladdr {macs[1 - end]} dev wire{end}\n"
        for end in (0, 1)
    )


# Frames for a stranger are dropped without a word to either end, as behind a switch.
CUT_LINK = neighbours(["02:00:00:00:00:ff"] * 2)
MEND_LINK = neighbours(MACS)


def add_soft_roce(guest):
    """The kernel has Soft-RoCE only in its first namespace, so both ends of the veth are there."""
    ends = "".join(
        f"""
        echo 1 >/proc/sys/net/ipv4/conf/wire{end}/accept_local
        ip -batch - <<<'address add 192.0.2.{end + 1}/24 dev wire{end}
            link set wire{end} address {MACS[end]} mtu 4200 up'
        rdma link add rxe{end} type rxe netdev wire{end}
        """
        for end in (0, 1)
    )
    guest.run(
        f"""
        modprobe -a veth rdma_rxe
        ip link add wire0 type veth peer wire1
        {ends}
        {MEND_LINK}
        """
    )
    guest.until("grep -q c000:0202 /sys/class/infiniband/rxe1/ports/1/gids/1")
