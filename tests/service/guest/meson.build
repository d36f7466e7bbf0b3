executable('vm-traffic', 'traffic.c', dependencies: [harness, threads], kwargs: test_install)
executable('vm-freeze', 'freeze.c', kwargs: test_install)
executable('vm-sandbox', 'sandbox.c', kwargs: test_install)
