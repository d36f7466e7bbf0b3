drivers_lib = static_library(
  'drivers',
  'table.c',
  'socket/backlog.c',
  'socket/driver.c',
  'socket/endpoint.c',
  'socket/fanout.c',
  'socket/options.c',
  'socket/rx.c',
  'socket/tx.c',
  dependencies: dataplane,
)
drivers = declare_dependency(link_with: drivers_lib, dependencies: dataplane)
