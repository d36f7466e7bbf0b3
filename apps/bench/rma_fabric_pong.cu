#include <gpudx/rma.cuh>

#include "launch.h"
#include "rma_fabric_pong.h"

static __global__ void play(pong_side *sides, uint64_t duration_ns, uint64_t timeout_ns)
{
	pong_side s = sides[blockIdx.x];
	volatile uint64_t *inbox = reinterpret_cast<uint64_t *>(s.data + PONG_INBOX);
	uint64_t *outbox = reinterpret_cast<uint64_t *>(s.data + PONG_OUTBOX);
	uint64_t start = gpudx_now(), ball = 0;
	bool serves = blockIdx.x == 0;
	gpudx_how how = {};

	how.timeout_ns = timeout_ns;
	auto hit = [&] {
		*outbox = ball;
		return gpudx::put_signal<gpudx::thread>(s.q, s.theirs + PONG_INBOX,
							s.mine + PONG_OUTBOX, sizeof(ball),
							s.theirs + PONG_SIGNAL, 1, how);
	};
	while (s.status == 0 && !(ball & PONG_LAST)) {
		s.rounds++;
		if (serves) {
			ball = s.rounds | (gpudx_now() - start > duration_ns ? PONG_LAST : 0);
			s.status = hit();
		}
		if (s.status == 0)
			s.status = gpudx::wait_signal<gpudx::thread>(s.q, s.mine + PONG_SIGNAL,
								     s.rounds, how);
		ball = *inbox;
		s.stale += (ball & ~PONG_LAST) != s.rounds;
		if (!serves && s.status == 0)
			s.status = hit();
	}
	s.took_ns = gpudx_now() - start;
	sides[blockIdx.x] = s;
}

void gpu_start_pong(pong_side *sides, uint64_t duration_ns)
{
	play<<<2, 1, 0, gpu_stream>>>(sides, duration_ns, PATIENCE / 2);
	must_cuda(cudaGetLastError(), "starting the ping-pong");
}
