# pins.cpp is not here: tests/fpga/conftest.py compiles it with each Verilated design.
litepcie_model = declare_dependency(
  link_with: static_library(
    'litepcie-model',
    'board.c',
    'bulk.c',
    'gateware.c',
    'layout.c',
    'options.c',
    'packets.c',
    'registers.c',
    'table.c',
    'user.c',
    include_directories: project_inc,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  include_directories: project_inc,
  dependencies: [threads, cc.find_library('dl', required: false)],
)
