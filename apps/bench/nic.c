/* nic: the drivers that bypass the kernel's stack. */
#include "nic.h"

#include "matmul.h"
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
	{ "nic/64-sorted", nic_small, &(const bool){ false } },
	{ "nic/64-dedicated", nic_small, &(const bool){ true } },
	{ "nic/8k-sorted", nic_frames, &(const bool){ false } },
	{ "nic/8k-dedicated", nic_frames, &(const bool){ true } },
	{ "nic/matmul-16x1", nic_matmul_latency, &(const struct matmul_case){ 16, 1 } },
	{ "nic/matmul-16x64", nic_matmul_rate, &(const struct matmul_case){ 16, 64 } },
	{ "nic/matmul-64x64", nic_matmul_rate, &(const struct matmul_case){ 64, 64 } },
	{ "nic/matmul-256x4", nic_matmul_rate, &(const struct matmul_case){ 256, 4 } },
	{ "nic/matmul-1024x4", nic_matmul_rate, &(const struct matmul_case){ 1024, 4 } },
	{ "nic/matmul-4096x4", nic_matmul_rate, &(const struct matmul_case){ 4096, 4 } },
};

const struct benchmark nic_benchmark = {
	"nic",
	"drivers that bypass the kernel; against bare readers, and a DPDK server",
	cases,
	ARRAY_SIZE(cases),
};
