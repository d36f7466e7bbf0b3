if libdpdk.found()
  shared_module(
    'ethdev-model',
    'dma.c',
    'flows.c',
    'groups.c',
    'port.c',
    'rx.c',
    'tx.c',
    name_prefix: '',
    c_args: '-DALLOW_EXPERIMENTAL_API',
    include_directories: project_inc,
    dependencies: [libdpdk, threads, dl],
    install: true,
    install_dir: tests_dir,
  )
endif
