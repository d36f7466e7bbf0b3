if verbs.found()
  shared_module(
    'verbs-model',
    'completions.c',
    'device.c',
    'flows.c',
    'memory.c',
    'queues.c',
    'sums.c',
    'wire.c',
    name_prefix: '',
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    include_directories: project_inc,
    dependencies: [verbs.partial_dependency(compile_args: true), threads],
    install: true,
    install_dir: tests_dir,
  )
endif
