efa_engine_library = static_library(
  'efa-engine',
  'completions.c',
  'entries.c',
  'execute.c',
  'objects.c',
  'schedule.c',
  'traits.c',
  include_directories: project_inc,
  dependencies: threads,
  pic: true,
)
efa_engine = declare_dependency(link_with: efa_engine_library, dependencies: threads)

if verbs.found()
  efa_model = shared_library(
    'efa-model',
    'device.c',
    'queues.c',
    name_prefix: '',
    link_whole: efa_engine_library,
    link_args: '-Wl,-Bsymbolic',
    dependencies: [uverbs_model, verbs.partial_dependency(compile_args: true)],
    install: true,
    install_dir: tests_dir,
  )
endif
