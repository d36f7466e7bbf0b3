#include "drivers/driver.h"

extern const struct driver socket_driver;

const struct driver *const drivers[] = {
	&socket_driver,
	NULL,
};
