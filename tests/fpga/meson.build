executable(
  'fpga-map',
  'map_query.c',
  map_sources,
  dependencies: [common, jansson],
  kwargs: test_install,
)
