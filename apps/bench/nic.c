/* nic: the drivers that bypass the kernel's stack. */
#include "nic.h"

#include "report.h"

#ifndef HAVE_LIBXDP
void nic_xdp(const void *arg)
{
	(void)arg;
	report_skipped("it needs libxdp when built");
}
#endif

static const struct bench_case cases[] = {
	{ "nic/xdp", nic_xdp, NULL },
};

const struct benchmark nic_benchmark = {
	"nic",
	"drivers that bypass the kernel; against a bare reader of the same link",
	cases,
	ARRAY_SIZE(cases),
};
