executable(
  'gpudxctl',
  'devices.c',
  'evict.c',
  'fetch.c',
  'main.c',
  'queues.c',
  'status.c',
  'table.c',
  'tenants.c',
  dependencies: [proto, jansson],
  install: true,
)
