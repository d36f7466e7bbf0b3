#include "drivers/plugin.h"

extern const struct driver socket_driver, local_driver;

const struct driver *const drivers[] = {
	&socket_driver,
	&local_driver,
	NULL,
};

const char *const plugin_names[] = { "dpdk", "efa",   "fabric", "litepcie",
				     "mlx5", "verbs", "xdp",    NULL };
