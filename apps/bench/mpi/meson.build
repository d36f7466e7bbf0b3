# What `gpudx-bench mpi` runs. They are apart from it, so that it needs no MPI itself.
foreach name, mpi : mpis
  installed = {
    'install': true,
    'install_dir': mpi_programs,
    'install_rpath': '$ORIGIN/../..' / get_option('libdir'),
  }
  executable(
    'pack-' + name,
    'pack.c',
    'support.c',
    '../datatype_layouts.c',
    '../datatype_recipe.c',
    dependencies: [gpudx, jansson, mpi],
    kwargs: installed,
  )
  executable('halo-' + name, 'halo.c', dependencies: [common, jansson, mpi], kwargs: installed)
endforeach
install_data('launch', install_dir: mpi_programs)
