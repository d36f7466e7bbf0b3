executable('test-proxy', 'rig.c', 'test_proxy.c', dependencies: harness, kwargs: test_install)
