#include <gpudx/typed.h>

#include "scaffold.h"

static struct gpudx_view cell(double *value)
{
	return (struct gpudx_view){ GPUDX_FLOAT64, 1, value, sizeof(*value) };
}

int main(void)
{
	double row[] = { 0, 1, 2, 0 };
	struct gpudx_view left_ghosts = cell(&row[0]), left_face = cell(&row[1]);
	struct gpudx_view right_face = cell(&row[2]), right_ghosts = cell(&row[3]);
	struct gpudx_courier *courier;
	struct gpudx_blob ours, theirs;
	struct gpudx_tenant *tenant;
	struct gpudx_how how = { 0 };
	struct gpudx_queue *q;
	uint32_t peer;

	expect(gpudx_connect(NULL, &tenant) == 0);
	expect(gpudx_rma_open(tenant, "rma://", NULL, &q) == 0);
	expect(gpudx_rma_offer(q, &peer, &ours) == 0 && gpudx_rma_connect(q, peer, &ours) == 0);

	uint32_t left = peer, right = peer;

#include "block.inc"

	expect(row[0] == 2 && row[3] == 1);
	gpudx_courier_destroy(courier);
	gpudx_disconnect(tenant);
	return 0;
}
