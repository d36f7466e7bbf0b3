/*
 * Servers of one-datagram products that do without gpudx. All batch their socket calls, with GRO
 * and GSO, and spin; they differ only in how a batch of requests gets its answers.
 */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "gemm.h"
#include "gpu.h"
#include "matmul.h"
#include "threads.h"
#include "udp.h"

#define HEADER sizeof(struct matmul_header)
#define MESSAGES 16 /* in one recvmmsg() */
#define MAX_BATCH (MESSAGES * UDP_MAX_SEGMENTS)
#define LANES 4

/* A batch of requests. */
struct lane {
	uint8_t *in, *out;
	unsigned count;
	uint8_t *requests[MAX_BATCH]; /* in `in` */
	struct sockaddr_in peers[MAX_BATCH];
	struct gemm *gemm;
};

struct rival {
	enum rival_kind kind;
	const struct problems *problems;
	size_t request, reply; /* bytes */
	unsigned train;        /* requests in a message, at most */
	int fd;
	uint32_t stop;
	pthread_t thread;
	unsigned lane_count;
	struct lane lanes[LANES];
};

static void receive(const struct rival *rival, struct lane *lane)
{
	size_t room = rival->train * rival->request;
	struct sockaddr_in peers[MESSAGES];
	struct mmsghdr messages[MESSAGES];
	struct iovec parts[MESSAGES];
	unsigned count;

	for (unsigned i = 0; i < MESSAGES; i++) {
		parts[i] = (struct iovec){ lane->in + i * room, room };
		messages[i].msg_hdr = (struct msghdr){ .msg_name = &peers[i],
						       .msg_namelen = sizeof(peers[i]),
						       .msg_iov = &parts[i],
						       .msg_iovlen = 1 };
	}
	count = udp_poll(rival->fd, messages, MESSAGES);
	for (unsigned i = 0; i < count; i++) {
		uint8_t *data = parts[i].iov_base,
			*packed = lane->in + lane->count * rival->request;

		if (messages[i].msg_len % rival->request)
			fail("a baseline server got a request of the wrong size");
		/* One copy and one strided GEMM need the requests back to back. */
		if (rival->kind == RIVAL_PIPELINED && data != packed)
			data = memmove(packed, data, messages[i].msg_len);
		for (size_t at = 0; at < messages[i].msg_len; at += rival->request) {
			lane->requests[lane->count] = data + at;
			lane->peers[lane->count++] = peers[i];
		}
	}
}

static const void *answer_of(const struct rival *rival, const struct lane *lane, unsigned i)
{
	float first;

	if (rival->kind != RIVAL_FLOOR)
		return lane->out + i * (rival->reply - HEADER);
	memcpy(&first, lane->requests[i] + HEADER, sizeof(first));
	return problem_answer(rival->problems, (uint64_t)first - 1);
}

/* Neighbouring replies to one client leave as one GSO train. */
static void reply(const struct rival *rival, struct lane *lane)
{
	size_t most = MIN(UDP_MAX_SEGMENTS, GPUDX_MAX_PACKET / rival->reply);
	struct mmsghdr messages[MAX_BATCH];
	struct iovec parts[MAX_BATCH][2];
	struct msghdr *train = NULL;
	unsigned count = 0;

	for (unsigned i = 0; i < lane->count; i++) {
		struct matmul_header *header = (void *)lane->requests[i];

		header->type = MATMUL_ANSWER;
		header->window = 4 * MiB;
		parts[i][0] = (struct iovec){ header, HEADER };
		parts[i][1] =
			(struct iovec){ (void *)answer_of(rival, lane, i), rival->reply - HEADER };
		if (!train || train->msg_iovlen == 2 * most ||
		    lane->peers[i].sin_port != lane->peers[i - 1].sin_port) {
			train = &messages[count++].msg_hdr;
			*train = (struct msghdr){ .msg_name = &lane->peers[i],
						  .msg_namelen = sizeof(lane->peers[i]),
						  .msg_iov = parts[i] };
		}
		train->msg_iovlen += 2;
	}
	udp_send_all(rival->fd, messages, count);
	lane->count = 0;
}

static void compute(const struct rival *rival, const struct lane *lane)
{
	if (ON_GPU && rival->kind == RIVAL_PIPELINED)
		gemm_start(lane->gemm, lane->in, lane->out, lane->count);
	if (ON_GPU && rival->kind == RIVAL_CONVENTIONAL) {
		for (unsigned i = 0; i < lane->count; i++) {
			gemm_start(lane->gemm, lane->requests[i],
				   lane->out + i * (rival->reply - HEADER), 1);
			gemm_wait(lane->gemm);
		}
	}
}

static bool computed(const struct rival *rival, const struct lane *lane)
{
	return ON_GPU && rival->kind == RIVAL_PIPELINED ? gemm_done(lane->gemm) : true;
}

static void *serve(void *arg)
{
	struct rival *rival = arg;
	unsigned started = 0, finished = 0;

	while (!LOAD(rival->stop)) {
		struct lane *lane = &rival->lanes[started % rival->lane_count];

		if (started - finished < rival->lane_count) {
			receive(rival, lane);
			if (lane->count) {
				compute(rival, lane);
				started++;
			}
		}
		lane = &rival->lanes[finished % rival->lane_count];
		if (started == finished) {
			relax();
		} else if (computed(rival, lane)) {
			reply(rival, lane);
			finished++;
		}
	}
	return NULL;
}

static void open_lane(const struct rival *rival, struct lane *lane)
{
	unsigned capacity = MESSAGES * rival->train;

	lane->in = shared_alloc(capacity * rival->request);
	lane->out = shared_alloc(capacity * rival->reply);
	if (ON_GPU && rival->kind != RIVAL_FLOOR) {
		unsigned most = rival->kind == RIVAL_PIPELINED ? MIN(capacity, 64) : 1;

		lane->gemm = gemm_open(rival->problems->side, HEADER, capacity);
		/* cuBLAS picks its kernel by the count, and loads each on first use. */
		for (unsigned count = 1; count <= most; count++)
			gemm_start(lane->gemm, lane->in, lane->out, count);
		gemm_wait(lane->gemm);
	}
}

struct rival *rival_start(enum rival_kind kind, const struct problems *problems, uint16_t *port)
{
	struct rival *rival = must_alloc(sizeof(*rival));

	rival->kind = kind;
	rival->problems = problems;
	rival->request = HEADER + 2 * problems->floats * sizeof(float);
	rival->reply = HEADER + problems->floats * sizeof(float);
	rival->train = MIN(UDP_MAX_SEGMENTS, GPUDX_MAX_PACKET / rival->request);
	rival->lane_count = kind == RIVAL_PIPELINED ? LANES : 1;
	for (unsigned i = 0; i < rival->lane_count; i++)
		open_lane(rival, &rival->lanes[i]);

	rival->fd = udp_open();
	udp_enable_gro(rival->fd);
	udp_enable_gso(rival->fd, (unsigned)rival->reply);
	*port = udp_port(rival->fd);
	rival->thread = thread_start(1, serve, rival);
	return rival;
}

void rival_stop(struct rival *rival)
{
	STORE(rival->stop, 1);
	thread_join(rival->thread);
	for (unsigned i = 0; i < rival->lane_count; i++) {
		if (ON_GPU && rival->lanes[i].gemm)
			gemm_close(rival->lanes[i].gemm);
		shared_free(rival->lanes[i].in);
		shared_free(rival->lanes[i].out);
	}
	close(rival->fd);
	free(rival);
}
