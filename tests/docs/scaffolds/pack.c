#include <gpudx/types.h>

#include "scaffold.h"

int main(void)
{
	enum {
		rows = 2,
		columns = 4
	};
	double field[rows][columns] = { { 1, 2, 3, 4 }, { 5, 6, 7, 8 } }, packed[7] = { 0 };
	size_t field_bytes = sizeof(field);
	void *stream = NULL;

#include "block.inc"

	expect(packed[2] == 3 && packed[3] == 5 && packed[5] == 7 && packed[6] == 0);
	return 0;
}
