# It runs on the CUDA model alone, which has the kernels.
executable('efa-tenant', 'tenant.c', conformance_parts, dependencies: harness, kwargs: test_install)
