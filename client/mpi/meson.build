# The libraries' ABIs differ, so whatever uses MPI is built once for each that is found.
mpis = {}
foreach name, package : {'openmpi': 'ompi-c', 'mpich': 'mpich'}
  found = dependency(package, required: get_option('mpi'), include_type: 'system')
  if found.found()
    mpis += {name: found}
  endif
endforeach
summary('MPI', mpis.keys().length() > 0 ? mpis.keys() : 'none')

preload_dir = get_option('libdir') / 'gpudx'
foreach name, mpi : mpis
  shared_module(
    'gpudx-' + name,
    'blocking.c',
    'cache.c',
    'complete.c',
    'memory.c',
    'pending.c',
    'start.c',
    'transfer.c',
    dependencies: [common, gpudx, mpi],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: preload_dir,
    install_rpath: '$ORIGIN/..',
  )
endforeach
