executable(
  'efa-engine',
  'test_engine.c',
  include_directories: project_inc,
  dependencies: [cmocka, efa_engine],
  kwargs: test_install,
)

libefa = dependency('libefa', required: false)

if verbs.found() and libefa.found()
  efa_rig = {
    'include_directories': project_inc,
    'link_with': efa_model,
    'dependencies': [cmocka, libefa, verbs, dl],
    'install': true,
    'install_dir': tests_dir,
    'install_rpath': '$ORIGIN:' + tests_rpath,
  }
  executable('efa-provider', 'test_provider.c', 'rig.c', kwargs: efa_rig)
  executable(
    'efa-oracle',
    'test_oracle.c',
    'rig.c',
    link_whole: static_library(
      'efa-kernel',
      'product.cpp',
      '../../models/simt/simt.cpp',
      cpp_args: simt_args,
      kwargs: on_simt,
    ),
    kwargs: efa_rig,
  )
endif
