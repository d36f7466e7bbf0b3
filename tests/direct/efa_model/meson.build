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
endif
