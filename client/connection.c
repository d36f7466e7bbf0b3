#include <gpudx/gpudx.h>
