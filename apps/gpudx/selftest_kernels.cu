#include <gpudx/device.cuh>

#include "apps/gpudx/selftest_round.h"
#include "common/kernel.cuh"

using gpudx::block;

GPUDX_KERNEL(selftest_send, selftest_round, SELFTEST_THREADS)
{
	gpudx_packet mine;
	int count = gpudx::reserve<block>(args.queue, mine, args.timeout_ns, 1);

	if (count > 0) {
		gpudx_packet packet = gpudx::share<block>(args.queue, mine, 0);
		uint64_t number = selftest_number(&args, packet.seq);
		auto *pairs = static_cast<ulonglong2 *>(packet.data);

		for (uint32_t i = threadIdx.x; i < args.size / 16; i += SELFTEST_THREADS)
			pairs[i] = make_ulonglong2(selftest_word(&args, number, 2 * i),
						   selftest_word(&args, number, 2 * i + 1));
		mine.size = args.size;
		gpudx::send<block>(args.queue, mine, 1);
	}
	if (threadIdx.x == 0)
		args.findings[blockIdx.x] = { count > 0 ? 0 : count, mine.seq, args.size,
					      SELFTEST_ALL_RIGHT, 0 };
}

/* A board's buffers are aligned to far more than 16 bytes. */
GPUDX_KERNEL(selftest_check, selftest_round, SELFTEST_THREADS)
{
	__shared__ uint32_t first_wrong;
	selftest_finding finding = { 0, 0, 0, SELFTEST_ALL_RIGHT, 0 };
	gpudx_packet mine;

	if (threadIdx.x == 0)
		first_wrong = SELFTEST_ALL_RIGHT;
	int count = gpudx::recv<block>(args.queue, mine, args.timeout_ns, 1);

	if (count > 0) {
		gpudx_packet packet = gpudx::share<block>(args.queue, mine, 0);
		uint64_t number = selftest_number(&args, packet.seq);
		const auto *pairs = static_cast<const ulonglong2 *>(packet.data);
		uint32_t wrong = SELFTEST_ALL_RIGHT;

#pragma unroll 4
		for (uint32_t i = threadIdx.x; i < packet.size / 16; i += SELFTEST_THREADS) {
			ulonglong2 pair = pairs[i];

			if (pair.x != selftest_word(&args, number, 2 * i))
				wrong = min(wrong, 2 * i);
			if (pair.y != selftest_word(&args, number, 2 * i + 1))
				wrong = min(wrong, 2 * i + 1);
		}
		atomicMin(&first_wrong, wrong);
		block::sync();
		finding = { 0, packet.seq, packet.size, first_wrong, 0 };
		if (finding.wrong != SELFTEST_ALL_RIGHT)
			finding.found = static_cast<const uint64_t *>(packet.data)[finding.wrong];
		gpudx::release<block>(args.queue, mine, 1);
	} else {
		finding.status = count;
	}
	if (threadIdx.x == 0)
		args.findings[blockIdx.x] = finding;
}
