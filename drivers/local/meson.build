built_in += {'local': files('driver.c', 'port.c')}
