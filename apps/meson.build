subdir('matmul')
subdir('bench')
subdir('examples')
