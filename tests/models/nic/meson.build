if verbs.found()
  shared_module(
    'nic-model',
    'nic.c',
    name_prefix: '',
    include_directories: project_inc,
    dependencies: [verbs, threads, dl],
    install: true,
    install_dir: tests_dir,
  )
endif
