# A program named test-* in `tests_dir` is a cmocka program; core/test_programs.py runs each one.
cmocka = dependency('cmocka')
tests_dir = get_option('libexecdir') / 'gpudx-tests'
tests_rpath = '$ORIGIN/../..' / get_option('libdir')

test_install = {'install': true, 'install_dir': tests_dir, 'install_rpath': tests_rpath}

subdir('harness')
subdir('models/cuda')
subdir('models/dma')
subdir('models/ethdev')
subdir('models/nic')
subdir('models/uverbs')
subdir('models/mlx5')
subdir('models/efa')
subdir('models/verbs')
subdir('core')
subdir('service/config')
subdir('service/restart')
subdir('frames')
subdir('datatype')
subdir('rma')
subdir('nic')
subdir('fuzz')
subdir('service/faults')
subdir('service/guest')
subdir('direct/connectx')
subdir('direct/efa_model')
