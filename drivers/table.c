/* The drivers that meson.build lists. */
#include "drivers/list.h"
#include "drivers/plugin.h"

#define DECLARE(name) extern const struct driver name##_driver;
#define ADDRESS(name) &name##_driver,
#define NAME(name) #name,

BUILT_IN_DRIVERS(DECLARE)

const struct driver *const drivers[] = { BUILT_IN_DRIVERS(ADDRESS) NULL };
const char *const driver_names[] = { ALL_DRIVERS(NAME) NULL };
