examples = {'receive': {'sources': 'receive.c', 'dependencies': gpudx}}
if nvcc.found()
  examples += {'echo': {'sources': cuda_objects.process('echo.cu'), 'dependencies': [gpudx, cudart]}}
endif

foreach name, example : examples
  executable(
    'example-' + name,
    kwargs: example,
    link_language: 'c',
    install: get_option('tests'),
    install_dir: get_option('libexecdir') / 'gpudx-tests',
    install_rpath: '$ORIGIN/../..' / get_option('libdir'),
  )
endforeach
