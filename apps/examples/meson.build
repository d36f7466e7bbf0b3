examples = {'receive': {'sources': 'receive.c', 'dependencies': gpudx}}
if nvcc.found()
  examples += {'echo': {'sources': cuda_objects.process('echo.cu'), 'dependencies': [gpudx, cudart]}}
endif

fftw = dependency('fftw3f', required: get_option('tests'))
png = dependency('libpng', required: get_option('tests'))
if fftw.found() and png.found()
  sources = ['spectrometer/cpu.c', 'spectrometer/main.c', 'spectrometer/waterfall.c']
  libraries = [gpudx, fftw, png, m]
  if nvcc.found()
    sources += cuda_objects.process('spectrometer/gpu.cu')
    libraries += [cudart, cc.find_library('cufft', dirs: cuda_lib)]
  endif
  examples += {'spectrometer': {'sources': sources, 'dependencies': libraries}}
endif
if get_option('tests')
  install_data('spectrometer/sky.py', install_dir: get_option('libexecdir') / 'gpudx-tests')
endif

# The loader may not know where the toolkit keeps cuFFT.
example_rpath = ['$ORIGIN/../..' / get_option('libdir')] + (nvcc.found() ? cuda_lib : [])

foreach name, example : examples
  executable(
    'example-' + name,
    kwargs: example,
    link_language: 'c',
    install: get_option('tests'),
    install_dir: get_option('libexecdir') / 'gpudx-tests',
    install_rpath: ':'.join(example_rpath),
  )
endforeach

# Named as scripts/bundle expects of whatever needs the host's MPI.
foreach name, mpi : mpis
  executable(
    'example-halo-' + name,
    'halo.c',
    dependencies: [gpudx, mpi],
    install: get_option('tests'),
    install_dir: get_option('libexecdir') / 'gpudx-tests',
    install_rpath: '$ORIGIN/../..' / get_option('libdir'),
  )
endforeach
if get_option('tests')
  install_data('moe.py', install_dir: get_option('libexecdir') / 'gpudx-tests')
endif
