subdir('config')

state_messages = custom_target(
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)

# All but main(), for the fuzzers too.
daemon_sources = [state_messages] + files(
  'devices.c',
  'fdstore.c',
  'gpu.c',
  'job.c',
  'listener.c',
  'log.c',
  'metrics_http.c',
  'metrics_text.c',
  'queue.c',
  'queue_memory.c',
  'queue_run.c',
  'quota.c',
  'record.c',
  'region.c',
  'reload.c',
  'reports.c',
  'requests.c',
  'restore.c',
  'rma/admit.c',
  'rma/blob.c',
  'rma/faults.c',
  'rma/handles.c',
  'rma/loans.c',
  'rma/peers.c',
  'rma/raw.c',
  'rma/raw_memory.c',
  'rma/raw_report.c',
  'rma/requests.c',
  'rma/run.c',
  'service.c',
  'tenant.c',
  'untrusted.c',
  'user.c',
  'worker.c',
)
daemon_dependencies = [
  config,
  drivers,
  proto,
  dependency('libmicrohttpd'),
  dependency('libsystemd', version: '>= 246'),
  dependency('libuv'),
]

gpudxd = executable(
  'gpudxd',
  'main.c',
  daemon_sources,
  dependencies: daemon_dependencies,
  export_dynamic: true,
  gnu_symbol_visibility: 'hidden',
  install: true,
)
