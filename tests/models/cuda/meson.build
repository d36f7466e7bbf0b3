# In a folder of its own, so that nothing loads it by accident.
shared_library(
  'cuda',
  'libcuda.c',
  include_directories: project_inc,
  dependencies: threads,
  soversion: 1,
  install: true,
  install_dir: tests_dir / 'cuda-model',
)

if nvcc.found()
  static_library('cuda-declarations', cuda_objects.process('declarations.cu'))
endif
