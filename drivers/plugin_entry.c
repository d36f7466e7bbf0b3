/* The one symbol that a plug-in exports. The build defines DRIVER. */
#include "drivers/plugin.h"

extern const struct driver DRIVER;

__attribute__((visibility("default")))
const struct plugin gpudx_plugin = { GPUDX_VERSION, &DRIVER };
