bench_sources = files(
  'daemon.c',
  'echo.c',
  'main.c',
  'ping.c',
  'process.c',
  'report.c',
  'runner.c',
  'settings.c',
  'stream.c',
  'threads.c',
  'udp.c',
  'udp_rx.c',
  'udp_tx.c',
)
bench_deps = [gpudx, jansson, threads, m]
if nvcc.found()
  bench_sources += [files('gpu.c'), cuda_objects.process('echo.cu', 'flow.cu')]
  bench_deps += cudart
endif

executable(
  'gpudx-bench',
  bench_sources,
  dependencies: bench_deps,
  install: true,
  install_rpath: program_rpath,
)
