python = import('python').find_installation(required: get_option('python'))
python_headers = dependency('', required: false)
if python.found() and python.language_version().version_compare('>= 3.11')
  python_headers = python.dependency(required: false)
endif
if not python_headers.found() or not cc.has_header('Python.h', dependencies: python_headers)
  if get_option('python').enabled()
    error('The package needs Python 3.11 or later, with its headers: apt install python3-dev')
  endif
  subdir_done()
endif

if wheel
  package_dir = python.get_install_dir(pure: false) / 'gpudx'
  package_rpath = ''
else
  # Any Python from 3.11 on can import it, so the folder names no version.
  package_dir = 'lib/python3/dist-packages/gpudx'
  package_rpath = '$ORIGIN/../../../..' / get_option('libdir')
endif

# Not extension_module(), which knows the limited API only from Meson 1.3 on.
shared_module(
  '_native',
  'native/dlpack.c',
  'native/frame.c',
  'native/memory.c',
  'native/module.c',
  'native/queue.c',
  'native/receiver.c',
  'native/region.c',
  'native/stream.c',
  'native/type.c',
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: '-DPy_LIMITED_API=0x030b0000',
  # A wheel's own copies of libraries must not stand in for the process's, nor they for ours.
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: [
    gpudx,
    common,
    python_headers.partial_dependency(compile_args: true, includes: true).as_system(),
  ],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: package_dir,
  install_rpath: package_rpath,
  install_tag: 'python-runtime',
)
install_data(
  'gpudx/__init__.py',
  'gpudx/_native.pyi',
  'gpudx/_stream.py',
  'gpudx/py.typed',
  'gpudx/rma.py',
  'gpudx/types.py',
  install_dir: package_dir,
  install_tag: 'python-runtime',
)
