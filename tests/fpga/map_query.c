/*
 * Usage: fpga-map FILE NAME... Prints what a register map says of each name, or why it is refused.
 */
#include <inttypes.h>
#include <stdio.h>

#include "drivers/litepcie/map.h"

int main(int argc, char **argv)
{
	struct error error;
	struct map *map;

	if (argc < 2)
		return 2;
	if (map_load(argv[1], &map, &error) < 0) {
		fprintf(stderr, "%s\n", error.message);
		return 1;
	}
	printf("base %" PRIu32 "\n", map_base(map));
	for (char **name = argv + 2; *name; name++) {
		if (map_block(map, "%s", *name) >= 0)
			printf("%s %" PRId64 "\n", *name, map_block(map, "%s", *name));
		else if (map_register(map, "%s", *name) >= 0)
			printf("%s %" PRId64 "\n", *name, map_register(map, "%s", *name));
		else if (map_number(map, "%s", *name) >= 0)
			printf("%s %" PRId64 "\n", *name, map_number(map, "%s", *name));
		else if (map_text(map, "%s", *name))
			printf("%s %s\n", *name, map_text(map, "%s", *name));
	}
	map_free(map);
	return 0;
}
