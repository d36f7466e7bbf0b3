#include "drivers/rma/doorbell.h"

#include <strings.h>

enum doorbell doorbell_parse(const char *value)
{
	if (value && strcasecmp(value, "gpu") == 0)
		return DOORBELL_GPU;
	return value && strcasecmp(value, "dpa") == 0 ? DOORBELL_DPA : DOORBELL_CPU;
}

int doorbell_check(const char *value, struct error *error)
{
	if (doorbell_parse(value) == DOORBELL_CPU && strcasecmp(value, "cpu") != 0)
		return fail(error, EINVAL, "'%.40s' is not cpu, gpu or dpa", value);
	return 0;
}
