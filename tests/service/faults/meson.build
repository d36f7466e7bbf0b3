# A sanitizer has an allocator of its own.
if get_option('b_sanitize') == 'none'
  shared_module(
    'inject',
    'inject.c',
    include_directories: project_inc,
    dependencies: dl,
    kwargs: test_install,
  )
endif
executable('puppet', 'puppet.c', dependencies: gpudx, kwargs: test_install)
