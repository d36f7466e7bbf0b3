"""The driver's firmware commands, read with the layouts that rdma-core's own tests have."""

import ast
import gzip
import ipaddress
import struct
from pathlib import Path
from unittest import mock

import pytest
from rma.control_tenant import Tenant

pytestmark = pytest.mark.compiler

LAYOUTS = "usr/share/doc/rdma-core/tests/mlx5_prm_structs.py.gz"
ROOTS = [Path(__file__).parents[2] / "build/unpacked/python3-pyverbs", Path("/")]
WIDTHS = {"ByteField": 8, "ShortField": 16, "IntField": 32, "LongField": 64, "MACField": 48}
COMMANDS = {"CREATE_CQ": "CreateCqIn", "CREATE_QP": "CreateQpIn"}
SETTINGS = "traffic_class = 106\nservice_level = 3"


def fields(text):
    pairs = (word.split("=") for word in text.split())
    return {
        name: mock.ANY if value == "any" else int(value, 0) for name, value in pairs if value != "0"
    }


@pytest.fixture(scope="module")
def decode():
    """decode(name, bytes) gives a command's fields that are not zero, reserved ones too."""
    paths = [root / LAYOUTS for root in ROOTS if (root / LAYOUTS).exists()]
    if not paths:
        pytest.skip("needs Debian's python3-pyverbs, which `scripts/test direct` unpacks")
    tree = ast.parse(gzip.decompress(paths[0].read_bytes()))
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}

    def layout(name, prefix=""):
        for field in classes[name].body[0].value.elts:
            kind, label = field.func.id, prefix + field.args[0].value
            if kind == "PacketField":
                yield from layout(field.args[2].id, "2nd " if "secondary" in label else "")
            elif kind == "BitField":
                yield label, field.args[2].value
            elif kind == "StrFixedLenField":
                yield label, 8 * field.keywords[0].value.value
            elif kind == "FieldListField":
                yield label, 32 * field.keywords[0].value.body.value
            elif kind != "PacketListField":
                yield label, WIDTHS[kind]

    def read(name, data):
        number, left, found = int.from_bytes(data, "big"), 8 * len(data), {}
        for label, width in layout(COMMANDS.get(name, "ModifyQpIn")):
            left -= width
            if left >= 0 and (value := number >> left & ((1 << width) - 1)):
                found[label] = value
        assert left <= 0
        return found

    return read


def steps(daemon, decode):
    """The commands that make and connect near's link, and both ends' addresses."""
    near, far = (Tenant(daemon.socket).open(f"rma://{n}", timeout_ms=4000) for n in ("near", "far"))
    ours, theirs = near.offer(), far.offer()
    near.connect(theirs)
    near.leave()
    far.leave()
    first = {}
    for name, data in daemon.commands():
        first.setdefault(name, data)
    del first["QUERY_HCA_CAP"]
    return {name: decode(name, data) for name, data in first.items()}, ours, theirs


def test_a_connection_over_roce(connectx, decode):
    got, ours, theirs = steps(connectx(settings=SETTINGS), decode)
    (qpn, psn), (their_qpn, their_psn) = (struct.unpack_from("<II", b, 96) for b in (ours, theirs))
    umem, cq = got["CREATE_CQ"]["cq_umem_id"], got["CREATE_QP"]["cqn_snd"]
    assert got["INIT2RTR_QP"].pop("udp_sport") >= 0xC000
    assert got["CREATE_CQ"]["uar_page"] != got["CREATE_QP"]["uar_page"]
    gid = int(ipaddress.ip_address("::ffff:192.0.2.2"))
    assert got == {
        "CREATE_CQ": fields(f"""
            opcode=0x400 oi=1 log_cq_size=8 uar_page=any c_eqn=0x11
            dbr_umem_valid=1 dbr_umem_id={umem} db_record_addr_31_3={0x8040 >> 3}
            cq_umem_valid=1 cq_umem_id={umem} e_mtt_pointer_or_cq_umem_offset=0x4000"""),
        "CREATE_QP": fields(f"""
            opcode=0x500 pm_state=3 pd=any log_sq_size=8 rq_type=3 ts_format=1 uar_page=any
            cqn_snd={cq} cqn_rcv={cq} wq_umem_valid=1 wq_umem_id={umem}
            dbr_umem_valid=1 dbr_umem_id={umem} dbr_addr=0x8000"""),
        "RST2INIT_QP": fields(f"opcode=0x502 qpn={qpn} pm_state=3 rwe=1 vhca_port_num=1"),
        "INIT2RTR_QP": fields(f"""
            opcode=0x503 qpn={qpn} remote_qpn={their_qpn} next_rcv_psn={their_psn}
            opt_param_mask=0xe rre=1 rwe=1 rae=1 atomic_mode=1 mtu=3 log_msg_max=30 log_rra_max=4
            vhca_port_num=1 rgid_rip={gid} rmac=any src_addr_index=3 hop_limit=64 dscp=26
            eth_prio=3"""),
        # Seven tries of 4.096 us << 16 are just under half the timeout.
        "RTR2RTS_QP": fields(f"""
            opcode=0x504 qpn={qpn} next_send_psn={psn} log_sra_max=4 retry_count=6 ack_timeout=16
            log_ack_req_freq=8"""),
        "2ERR_QP": fields(f"opcode=0x507 qpn={qpn}"),
    }


def test_a_path_over_infiniband(connectx, decode):
    got, _, theirs = steps(connectx(traits="infiniband", settings=SETTINGS), decode)
    path = {"grh": 1, "rlid": 0x112, "sl": 3, "tclass": 106, "hop_limit": 64, "mtu": 5}
    path["rgid_rip"] = int.from_bytes(theirs[56:72], "big")
    assert got["INIT2RTR_QP"].items() >= path.items()
    assert not got["INIT2RTR_QP"].keys() & {"rmac", "udp_sport", "dscp", "eth_prio"}


def test_a_queue_without_a_record_differs_in_that_alone(connectx, decode, gpu_pair, cuda_model):
    daemon = connectx("gpu", env=cuda_model)
    gpu_pair(daemon)
    link, lane = [decode(*command) for command in daemon.commands() if command[0] == "CREATE_QP"][
        :2
    ]
    record = {"dbr_umem_valid", "dbr_umem_id", "dbr_addr"}
    # These layouts are older than send_dbr_mode, which is the top two of three reserved bits.
    assert lane.pop("reserved7") == 1 << 1
    assert lane.pop("e_mtt_pointer_or_wq_umem_offset") == 4096
    assert (link.keys() ^ lane.keys(), record & lane.keys()) == (record, set())
