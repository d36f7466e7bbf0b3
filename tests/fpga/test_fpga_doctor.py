"""gpudxctl doctor, on generated hosts with a board."""

import json
import os
import shutil
import subprocess

import pytest
from fpga.boards import Board
from fpga.boards import start_boards as start_boards
from service.restart.tenants import PROGRAMS
from service.sysfs_tree import Tree

SWITCH = "pci0000:10/0000:10:01.0/0000:11:00.0"
BOARD = "0000:1a:00.0"
NODE = f"dev/gpudx-litepcie-{BOARD}"


def said(*args, env, name="gpudxctl"):
    command = [name, "doctor", "--json", *args]
    program = shutil.which("gpudxctl")
    done = subprocess.run(command, executable=program, env=env, capture_output=True, timeout=60)
    findings = json.loads(done.stdout)["findings"]
    return "\n".join("{level} {check} {subject}: {message}".format(**f) for f in findings)


def examine(host):
    return said("--root", host.root, env={**os.environ, "GPUDX_SOCKET": "/nonexistent/socket"})


def plug(host, path, node=0):
    host.device(f"{path}/{BOARD}", 0x10EE, 0x058000, node)
    host.link(host.at(BOARD) / "driver", "sys/bus/pci/drivers/gpudx-litepcie")


@pytest.fixture
def host(tmp_path, design):
    tree = Tree(tmp_path)
    tree.gpu(f"{SWITCH}/0000:12:00.0/0000:13:00.0")
    plug(tree, f"{SWITCH}/0000:12:01.0")
    tree.write("etc/gpudx/gpudxd.conf", "[device a]\ndriver = litepcie\npci = 1A:00.0\nmap = /csr")
    tree.write("csr", (design("quad") / "csr.csv").read_bytes())
    tree.write("sys/module/gpudx_litepcie/refcnt", 0)
    return tree


def test_the_way_to_the_gpu(host):
    pair, lines = f"GPU 0000:13:00.0, FPGA {BOARD}", examine(host)
    assert "ok fpga a: the map is for 'gpudx quad design', with 4 channels" in lines
    assert f"ok topology {pair}: under the same switch" in lines
    assert f"ok acs {pair}" in lines
    assert "ok bar1 GPU" in lines
    assert f"problem fpga a: there is no /{NODE}" in lines

    host.nic(f"{SWITCH}/0000:12:02.0/0000:15:00.0", "eth0")
    plug(host, "pci0000:80/0000:80:01.0", node=2)
    host.iommu(BOARD, "DMA")
    lines = examine(host)
    assert f"warning topology {pair}: on different sockets" in lines
    assert f"such as FPGA {BOARD}" in lines


def test_the_module_and_the_binding(host):
    host.link(host.at(BOARD) / "driver", "sys/bus/pci/drivers/xdma")
    shutil.rmtree(host.root / "sys/module")
    lines = examine(host)
    assert "problem fpga a: the module gpudx-litepcie is not loaded" in lines
    assert f"problem fpga a: {BOARD} is bound to xdma" in lines
    host.at(BOARD).unlink()
    assert f"problem fpga a: nothing is at {BOARD}" in examine(host)


def test_a_narrow_or_broken_map(host, design):
    narrow = (design("basic") / "csr.csv").read_bytes()
    host.write("csr", narrow)
    assert "warning fpga a: 32-bit addresses" in examine(host)
    host.write("csr", narrow[:900])
    assert "cut short" in examine(host)


def test_the_board_is_compared_with_the_daemons_map(start_boards, design):
    board = Board(f"map={design('quad') / 'csr.csv'}")
    daemon = start_boards(board)
    preload = f"{PROGRAMS / 'litepcie-standin.so'} {os.environ.get('LD_PRELOAD', '')}"

    def with_bitstream(name):
        env = {"LD_PRELOAD": preload, "GPUDX_LITEPCIE": f"map={design(name) / 'csr.csv'}"}
        # The stand-in serves a program of this name alone.
        return said(env={**daemon.env, **env}, name="gpudxd")

    assert "answers as the map says" in with_bitstream("quad")
    assert "problem fpga a: the map is stale" in with_bitstream("basic")
