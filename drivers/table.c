#include "drivers/plugin.h"

extern const struct driver socket_driver;

const struct driver *const drivers[] = {
	&socket_driver,
	NULL,
};

const char *const plugin_names[] = { "fabric", "verbs", NULL };
