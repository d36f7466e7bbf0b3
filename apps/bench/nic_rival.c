/*
 * The conventional DPDK server of matrix products, on one thread that spins. It reassembles
 * requests in pinned memory, copies them to the GPU, calls cuBLAS, copies back, and sends. Small
 * requests that arrive together share those three steps, and several batches run at once, each on
 * its own stream.
 *
 * It has every advantage: one client, one size, no tokens, and no expiry.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "apps/matmul/openblas.h"
#include "gemm.h"
#include "gpu.h"
#include "nic_matmul.h"
#include "threads.h"

#define HEADER sizeof(struct matmul_header)
#define SMALL_LANES 4

struct request {
	enum {
		CLOSED,
		ARRIVING,
		READY
	} state;
	struct matmul_header header; /* the one that opened it */
	struct lane *lane;
	unsigned place; /* in the lane */
	uint32_t missing;
	uint8_t *arrived; /* for each chunk */
};

/* A batch. */
struct lane {
	float *in, *out;
	struct gemm *gemm;
	enum {
		FREE,
		FILLING,
		RUNNING,
		ANSWERING
	} state;
	unsigned count;
	unsigned arriving; /* of those */
	unsigned open;
	struct request *requests[MAX_IN_FLIGHT];
};

struct nic_rival {
	const struct problems *problems;
	bool is_floor;
	struct port *port;
	uint32_t window;
	unsigned lane_count, capacity;
	struct lane lanes[MAX_IN_FLIGHT], *filling;
	struct request requests[MATMUL_MAX_IN_FLIGHT]; /* by the low bits of the id */
	uint32_t stop;
	pthread_t thread;
};

static void reply(const struct nic_rival *rival, struct matmul_header h, enum matmul_type type,
		  const void *payload, size_t size)
{
	h.type = type;
	h.window = rival->window;
	dpdk->queue(rival->port, (struct iovec[]){ { &h, HEADER }, { (void *)payload, size } }, 2);
}

static void acknowledge(const struct nic_rival *rival, const struct request *request,
			struct matmul_header h)
{
	h.flags = request->state == READY ? MATMUL_READY : 0;
	reply(rival, h, MATMUL_ACK, NULL, 0);
}

static float *inputs_of(const struct nic_rival *rival, const struct request *request)
{
	return request->lane->in + 2 * rival->problems->floats * request->place;
}

/* Sends the `count` chunks from `index` on that the header asks for. */
static void answer(const struct nic_rival *rival, const struct request *request,
		   struct matmul_header h)
{
	const float *c = request->lane->out + rival->problems->floats * request->place;
	uint32_t floats = matmul_outputs(&h);
	uint32_t end = MIN(h.index + h.count, matmul_chunks(floats, h.chunk));

	if (rival->is_floor && rival->problems->answers)
		c = problem_answer(rival->problems, (uint64_t)*inputs_of(rival, request) - 1);
	for (h.flags = 0; h.index < end; h.index++)
		reply(rival, h, MATMUL_ANSWER, c + (size_t)h.index * h.chunk,
		      sizeof(float) * matmul_chunk_floats(floats, h.chunk, h.index));
}

static struct lane *free_lane(struct nic_rival *rival)
{
	for (unsigned i = 0; i < rival->lane_count; i++)
		if (rival->lanes[i].state == FREE)
			return &rival->lanes[i];
	return NULL;
}

static bool request_open(struct nic_rival *rival, struct request *request,
			 const struct matmul_header *h)
{
	struct lane *lane = rival->filling;

	if (!lane || lane->count == rival->capacity)
		lane = free_lane(rival);
	if (!lane)
		return false;
	*request = (struct request){
		ARRIVING,        *h, lane, lane->count, matmul_chunks(matmul_inputs(h), h->chunk),
		request->arrived
	};
	if (!request->arrived)
		request->arrived = must_alloc(request->missing);
	memset(request->arrived, 0, request->missing);
	request->header.index = 0;
	lane->state = FILLING;
	lane->requests[lane->count++] = request;
	lane->arriving++;
	lane->open++;
	rival->filling = lane;
	return true;
}

static void request_close(struct request *request)
{
	request->state = CLOSED;
	if (--request->lane->open == 0) {
		request->lane->state = FREE;
		request->lane->count = 0;
	}
}

static void place(const struct nic_rival *rival, struct request *request,
		  const struct matmul_header *h, const void *floats, size_t size)
{
	uint32_t inputs = matmul_inputs(h);

	if (h->index >= matmul_chunks(inputs, h->chunk) ||
	    size != sizeof(float) * matmul_chunk_floats(inputs, h->chunk, h->index))
		fail("the conventional server got a bad chunk");
	if (request->arrived[h->index])
		return;
	request->arrived[h->index] = 1;
	memcpy(inputs_of(rival, request) + (size_t)h->index * h->chunk, floats,
	       rival->is_floor ? sizeof(float) : size);
	if (--request->missing == 0)
		request->lane->arriving--;
}

static void list_missing(const struct nic_rival *rival, const struct request *request,
			 struct matmul_header h)
{
	uint32_t chunks = matmul_chunks(matmul_inputs(&h), h.chunk);
	uint8_t bits[256] = { 0 };

	h.count = MIN(chunks - MIN(chunks, h.index), 8 * sizeof(bits));
	for (uint32_t i = 0; i < h.count; i++)
		bits[i / 8] |= (uint8_t)(!request->arrived[h.index + i] << i % 8);
	reply(rival, h, MATMUL_MISSING, bits, sizeof(bits));
}

static void take(struct nic_rival *rival, struct iovec datagram)
{
	struct request *request;
	struct matmul_header h;

	if (datagram.iov_len < HEADER)
		return;
	memcpy(&h, datagram.iov_base, HEADER);
	if (h.magic != MATMUL_MAGIC || matmul_inputs(&h) != 2 * rival->problems->floats)
		fail("the conventional server got a request of the wrong size");
	request = &rival->requests[h.id % MATMUL_MAX_IN_FLIGHT];

	/* What it has no room for is dropped, and the client sends that again. */
	if (request->state == CLOSED) {
		bool is_new = h.id != request->header.id || matmul_stateless(&h);

		if (!is_new || h.type > MATMUL_QUERY || !request_open(rival, request, &h))
			return;
	} else if (h.id != request->header.id) {
		return;
	}

	if (h.type == MATMUL_DATA)
		place(rival, request, &h, (uint8_t *)datagram.iov_base + HEADER,
		      datagram.iov_len - HEADER);
	if (h.type == MATMUL_DONE && request->state == READY)
		request_close(request);
	else if (h.type == MATMUL_PULL && request->state == READY)
		answer(rival, request, h);
	else if (h.type == MATMUL_QUERY && request->missing)
		list_missing(rival, request, h);
	else if (h.type != MATMUL_DATA || h.flags & MATMUL_ACK_ME)
		acknowledge(rival, request, h);
}

static bool is_computed(const struct nic_rival *rival, const struct lane *lane)
{
	return ON_GPU && !rival->is_floor ? gemm_done(lane->gemm) : true;
}

static void launch(struct nic_rival *rival, struct lane *lane)
{
	const struct problems *p = rival->problems;

	lane->state = RUNNING;
	if (lane == rival->filling)
		rival->filling = NULL;
	if (ON_GPU && !rival->is_floor)
		gemm_start(lane->gemm, lane->in, lane->out, lane->count);
	for (size_t i = 0; !ON_GPU && !rival->is_floor && i < lane->count; i++)
		openblas_multiply(lane->in + 2 * i * p->floats, lane->in + (2 * i + 1) * p->floats,
				  lane->out + i * p->floats, p->side, p->side, p->side);
}

static void push_answers(const struct nic_rival *rival, struct lane *lane)
{
	lane->state = ANSWERING;
	for (unsigned i = 0, count = lane->count; i < count; i++) {
		struct request *request = lane->requests[i];

		request->state = READY;
		answer(rival, request, request->header);
		if (matmul_stateless(&request->header))
			request_close(request);
	}
}

/* The last free lane goes on filling, so that what arrives always has a place. */
static bool may_launch(struct nic_rival *rival, const struct lane *lane)
{
	return lane->state == FILLING && !lane->arriving &&
	       (lane->count == rival->capacity || free_lane(rival));
}

static void *serve(void *arg)
{
	struct nic_rival *rival = arg;

	while (!LOAD(rival->stop)) {
		struct iovec datagrams[PORT_BURST];
		unsigned count = dpdk->receive(rival->port, datagrams);

		for (unsigned i = 0; i < count; i++)
			take(rival, datagrams[i]);
		dpdk->flush(rival->port);
		for (struct lane *lane = rival->lanes; lane < rival->lanes + rival->lane_count;
		     lane++) {
			if (may_launch(rival, lane))
				launch(rival, lane);
			if (lane->state == RUNNING && is_computed(rival, lane)) {
				push_answers(rival, lane);
				dpdk->flush(rival->port);
			}
		}
		if (!count && crowded())
			relax();
	}
	return NULL;
}

static void lane_open(const struct nic_rival *rival, struct lane *lane)
{
	size_t bytes = rival->capacity * rival->problems->floats * sizeof(float);

	lane->in = shared_alloc(2 * bytes);
	lane->out = shared_alloc(bytes);
	if (ON_GPU && !rival->is_floor) {
		lane->gemm = gemm_open(rival->problems->side, 0, rival->capacity);
		/* cuBLAS picks its kernel by the count, and loads each on first use. */
		for (unsigned count = 1; count <= rival->capacity; count++)
			gemm_start(lane->gemm, lane->in, lane->out, count);
		gemm_wait(lane->gemm);
	}
}

struct nic_rival *nic_rival_start(const struct cable *cable, const struct problems *problems,
				  unsigned in_flight, bool is_floor)
{
	struct nic_rival *rival = must_alloc(sizeof(*rival));
	bool batches = problems->side <= SMALL_SIDE;

	if (!ON_GPU)
		openblas_load();
	rival->problems = problems;
	rival->is_floor = is_floor;
	rival->port = cable->near;
	rival->window = port_window(cable->mtu);
	rival->capacity = batches ? in_flight : 1;
	rival->lane_count = batches ? MIN(SMALL_LANES, in_flight) : in_flight;
	for (unsigned i = 0; i < rival->lane_count; i++)
		lane_open(rival, &rival->lanes[i]);
	rival->thread = thread_start(1, serve, rival);
	return rival;
}

uint64_t nic_rival_cpu_ns(const struct nic_rival *rival)
{
	struct timespec used;
	clockid_t clock;

	if (pthread_getcpuclockid(rival->thread, &clock) != 0 || clock_gettime(clock, &used) < 0)
		fail("cannot read the CPU time of the conventional server");
	return (uint64_t)used.tv_sec * GPUDX_SECOND + (uint64_t)used.tv_nsec;
}

void nic_rival_stop(struct nic_rival *rival)
{
	STORE(rival->stop, 1);
	thread_join(rival->thread);
	for (unsigned i = 0; i < rival->lane_count; i++) {
		if (ON_GPU && !rival->is_floor)
			gemm_close(rival->lanes[i].gemm);
		shared_free(rival->lanes[i].in);
		shared_free(rival->lanes[i].out);
	}
	for (unsigned i = 0; i < MATMUL_MAX_IN_FLIGHT; i++)
		free(rival->requests[i].arrived);
	free(rival);
}
