#include "scaffold.h"

int main(void)
{
	struct gpudx_rma_descriptor descriptor = { 0 };
	struct gpudx_tenant *tenant;
	struct gpudx_region *region;
	struct gpudx_queue *q;
	gpudx_place mine = 0, remote = 0;
	size_t size = 4096;
	uint32_t peer;

	expect(gpudx_connect(NULL, &tenant) == 0);

#include "block.inc"

	expect(mine && remote && descriptor.channel_count == 1 && gpudx_rma_status(q) == 0);
	gpudx_disconnect(tenant);
	return 0;
}
