subdir('config')

executable(
  'gpudxd',
  'gpu.c',
  'listener.c',
  'log.c',
  'main.c',
  'metrics_http.c',
  'metrics_text.c',
  'queue.c',
  'region.c',
  'reports.c',
  'requests.c',
  'tenant.c',
  'worker.c',
  dependencies: [drivers, proto, dependency('libuv'), dependency('libmicrohttpd')],
  install: true,
)
