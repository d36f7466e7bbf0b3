"""Usage: design.py [--verilog] NAME FOLDER

Has LiteX make one of DESIGNS: its csr.csv and csr.json, the stock driver's csr.h, soc.h and mem.h,
and, if asked, top.v. LiteX must be on PYTHONPATH.

Each is LitePCIe as `add_pcie` builds it, on a PHY that is only pins, which pins.cpp drives.
"""

import argparse
import dis
import functools
import logging
from pathlib import Path

from litepcie.common import get_bar_mask, msi_layout, phy_layout
from litepcie.software import generate_litepcie_software_headers
from litex.build.generic_platform import GenericPlatform
from litex.gen import LiteXModule
from litex.gen.fhdl import verilog
from litex.soc.integration import export
from litex.soc.integration.soc_core import SoCMini
from litex.soc.interconnect import stream
from migen import ClockDomain, If, Signal
from migen.fhdl import tracer

DESIGNS = {
    # Every default: 32-bit addresses, one MSI, loopback and buffering.
    "basic": {"ndmas": 1},
    "quad": {"ndmas": 4, "address_width": 64},
    "full": {
        "ndmas": 2,
        "address_width": 64,
        "msi_type": "msi-x",
        "with_dma_synchronizer": True,
        "with_dma_monitor": True,
        "with_dma_status": True,
        "csr_base": 0xF000_0000,
        # Where a 7-series PHY wants them.
        "csr_map": {"pcie_msi": 3, "pcie_msi_table": 4},
    },
    "renamed": {
        "ndmas": 3,
        "address_width": 64,
        "msi_type": "msi-multi-vector",
        "with_dma_loopback": False,
        "with_dma_buffering": False,
        "dma_name_prefix": "stream",
        "msi_name": "events",
        "csr_base": 0x8200_0000,
        "csr_map": {"ctrl": 7, "identifier_mem": 9},
    },
}
WIDTH = 64
PINNED_CHANNELS = 4


@functools.cache
def assigned_name(code, offset):
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if instruction.opname.startswith("STORE_") and isinstance(instruction.argval, str):
            return instruction.argval
        if not instruction.opname.startswith(("LOAD_", "COPY", "CALL", "EXTENDED_ARG")):
            break
    return None


# Migen names a register after the variable that it is assigned to, but knows only old bytecode.
tracer.get_var_name = lambda frame: assigned_name(frame.f_code, frame.f_lasti)


class Platform(GenericPlatform):
    def __init__(self):
        super().__init__("pins", io=[], name="pins")

    def add_false_path_constraints(self, *clocks):
        pass


class Clock(LiteXModule):
    def __init__(self, clk, power_on):
        self.rst = Signal()
        self.cd_sys = ClockDomain()
        self.comb += [self.cd_sys.clk.eq(clk), self.cd_sys.rst.eq(power_on | self.rst)]


class Phy(LiteXModule):
    data_width = WIDTH
    endianness = "little"
    bar0_mask = get_bar_mask(1 << 20)

    def __init__(self, clock_domain):
        self.id = Signal(16, reset=0x100)
        self.max_payload_size = Signal(16)
        self.max_request_size = Signal(16)
        self.sink = stream.Endpoint(phy_layout(WIDTH))
        self.source = stream.Endpoint(phy_layout(WIDTH))
        self.msi = stream.Endpoint(msi_layout())
        object.__setattr__(self, "cd_pcie", clock_domain)


class Design(SoCMini):
    def __init__(self, name, csr_base=0, csr_map=None, **pcie):
        self.pins = set()
        self.mem_map = {"csr": csr_base}
        self.csr_map = dict(csr_map or {})
        super().__init__(Platform(), 125_000_000, ident=f"gpudx {name} design", ident_version=False)
        self.crg = Clock(self.pin("clk"), self.pin("power_on"))
        self.pcie_phy = Phy(self.crg.cd_sys)
        self.add_pcie(phy=self.pcie_phy, **pcie)

        self.pin_link(self.pcie_phy)
        prefix = pcie.get("dma_name_prefix", "pcie_dma")
        self.pin_channels([getattr(self, f"{prefix}{i}") for i in range(pcie["ndmas"])])

    def pin(self, name, width=1):
        signal = Signal(width, name_override=name)
        self.pins.add(signal)
        return signal

    def pin_link(self, phy):
        self.comb += [
            phy.max_payload_size.eq(self.pin("max_payload", 16)),
            phy.max_request_size.eq(self.pin("max_request", 16)),
            phy.sink.ready.eq(self.pin("up_ready")),
            self.pin("down_ready").eq(phy.source.ready),
            phy.msi.ready.eq(self.pin("msi_ready")),
            self.pin("msi_valid").eq(phy.msi.valid),
            self.pin("msi_vector", 8).eq(phy.msi.dat),
        ]
        for name, width in {"valid": 1, "first": 1, "last": 1, "dat": WIDTH, "be": 8}.items():
            self.comb += [
                getattr(phy.source, name).eq(self.pin(f"down_{name}", width)),
                self.pin(f"up_{name}", width).eq(getattr(phy.sink, name)),
            ]

    def pin_channels(self, dmas):
        """A pin has a bit, or a word, for each channel."""
        names = "source_valid source_last source_ready sink_valid sink_last sink_ready"
        names += " writing reading"
        bits = {name: self.pin(name, PINNED_CHANNELS) for name in names.split()}
        sources = self.pin("source_data", WIDTH * PINNED_CHANNELS)
        sinks = self.pin("sink_data", WIDTH * PINNED_CHANNELS)
        first_status = self.pin("first_status", 32)
        for i, dma in enumerate(dmas):
            word = slice(WIDTH * i, WIDTH * (i + 1))
            self.comb += [
                dma.sink.valid.eq(bits["source_valid"][i]),
                dma.sink.last.eq(bits["source_last"][i]),
                dma.sink.data.eq(sources[word]),
                bits["source_ready"][i].eq(dma.sink.ready),
                dma.source.ready.eq(bits["sink_ready"][i]),
                bits["sink_valid"][i].eq(dma.source.valid),
                bits["sink_last"][i].eq(dma.source.last),
                sinks[word].eq(dma.source.data),
                bits["writing"][i].eq(dma.writer.enable),
                bits["reading"][i].eq(dma.reader.enable),
            ]
            # The one change to LitePCIe, which would take hours to simulate up to its wrap.
            for table in dma.writer.table, dma.reader.table:
                table.sync += If(
                    table.reset.storage & table.reset.wr_stb & (first_status != 0),
                    table.loop_status.fields.index.eq(first_status[:16]),
                    table.loop_status.fields.count.eq(first_status[16:]),
                )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--verilog", action="store_true")
    parser.add_argument("name", choices=DESIGNS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    logging.disable(logging.INFO)

    soc = Design(args.name, **DESIGNS[args.name])
    soc.finalize()
    args.folder.mkdir(parents=True, exist_ok=True)
    layout = soc.csr_regions, soc.constants, soc.mem_regions
    (args.folder / "csr.csv").write_text(export.get_csr_csv(soc, *layout))
    (args.folder / "csr.json").write_text(export.get_csr_json(soc, *layout))
    generate_litepcie_software_headers(soc, args.folder)
    if args.verilog:
        top = verilog.convert(soc, platform=soc.platform, ios=soc.pins)
        source = top.main_source.replace('$readmemh("', f'$readmemh("{args.folder.resolve()}/')
        (args.folder / "top.v").write_text(source)
        for name, text in top.data_files.items():
            (args.folder / name).write_text(text)


if __name__ == "__main__":
    main()
