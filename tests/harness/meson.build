harness_deps = [cmocka, gpudx, proto]
harness = declare_dependency(
  link_with: static_library(
    'harness',
    'daemon.c',
    'host.c',
    'neighbour.c',
    'pattern.c',
    'udp.c',
    dependencies: harness_deps,
  ),
  dependencies: harness_deps,
)
