/*
 * Preloaded into QEMU. In 7.2, a register write that changes the memory map leaves its RCU section,
 * and trusts the big lock to keep the old map. A proxy device drops that lock, so a write to the
 * IOMMU often returns into a freed `subpage_t`. Blocks of that size are therefore freed late.
 */
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/util.h"

#define SUBPAGE_TABLE_BYTES 8192
#define MOST_OTHER_BYTES 1024

__attribute__((visibility("default"))) void g_free(void *block);

void g_free(void *block)
{
	static _Atomic(void *) waiting[8192];
	static atomic_uint next;

	if (malloc_usable_size(block) - SUBPAGE_TABLE_BYTES < MOST_OTHER_BYTES)
		block = atomic_exchange(&waiting[next++ % ARRAY_SIZE(waiting)], block);
	free(block);
}
