fpga_rig = {'dependencies': [harness_deps, litepcie_model]} + test_install

executable('fpga-edges', 'test_edges.c', 'rig.c', kwargs: fpga_rig)
executable('fpga-oracle', 'test_oracle.c', 'rig.c', kwargs: fpga_rig)
executable('fpga-extras', 'test_extras.c', 'rig.c', kwargs: fpga_rig)
executable(
  'fpga-engine',
  'test_engine.c',
  'rig.c',
  '../../../kernel/core.c',
  '../../../kernel/engine.c',
  kwargs: fpga_rig,
)
