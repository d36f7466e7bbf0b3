#include "drivers/rma/doorbell.h"

#include <strings.h>

const char *const doorbell_names[] = { "cpu", "gpu", "dpa" };

enum doorbell doorbell_parse(const char *value)
{
	for (unsigned i = 0; value && i < ARRAY_SIZE(doorbell_names); i++)
		if (strcasecmp(value, doorbell_names[i]) == 0)
			return i;
	return DOORBELL_CPU;
}

int doorbell_check(const char *value, struct error *error)
{
	if (doorbell_parse(value) == DOORBELL_CPU && strcasecmp(value, "cpu") != 0)
		return fail(error, EINVAL, "'%.40s' is not cpu, gpu or dpa", value);
	return 0;
}
