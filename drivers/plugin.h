/*
 * A driver with heavy dependencies is a plug-in, loaded when a configured device names it. It calls
 * common/, dataplane/ and drivers/rma/ in the daemon, so the two must come from one build.
 */
#pragma once

#include "drivers/driver.h"

struct plugin {
	const char *version;
	const struct driver *driver;
};

/* Of all drivers, whether built in, installed or neither. Ends with NULL. */
extern const char *const driver_names[];

/* Finds a built-in driver, or loads a plug-in for good. Any thread may call it. */
int driver_find(const char *name, const struct driver **ret, struct error *error);
