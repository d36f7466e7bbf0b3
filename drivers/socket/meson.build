built_in += {'socket': files('backlog.c', 'driver.c', 'fanout.c', 'rx.c', 'tx.c')}
