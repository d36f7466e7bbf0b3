/*
 * A plain MPI program of two ranks, for the preload. Both ranks draw the same types and bytes, so
 * each can work out with PMPI on host memory what its GPU must end up holding, gaps included.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"
#include "tests/datatype/mpi_random.h"

#define WORLD MPI_COMM_WORLD
#define BATCH 4
#define LARGE 40000 /* blocks: too many to be sent eagerly */

#define EXPECT(condition) expect(condition, #condition, __LINE__)

/* A drawn type on a buffer of the GPU's. */
struct field {
	struct drawn d;
	uint64_t device;
	char *at;       /* displacement 0 */
	char *expected; /* the whole buffer */
	uint64_t seed;
};

static int rank, peer;
static const char *current;

static void expect(bool holds, const char *what, int line)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, %s, line %d: not so: %s\n", rank, current, line, what);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static int class_of(int code)
{
	MPI_Error_class(code, &code);
	return code;
}

static void upload(uint64_t to, const void *from, size_t size)
{
	EXPECT(cuda.cuMemcpyHtoDAsync(to, from, size, NULL) == 0);
	EXPECT(cuda.cuStreamSynchronize(NULL) == 0);
}

/* On a stream of its own, which would not wait for work that the preload had left running. */
static bool holds(uint64_t device, const char *expected, size_t size)
{
	autofree char *found = malloc(size);
	struct cuda_stream *stream = NULL;

	EXPECT(found && cuda.cuStreamCreate(&stream, CUDA_STREAM_NON_BLOCKING) == 0);
	EXPECT(cuda.cuMemcpyDtoHAsync(found, device, size, stream) == 0);
	EXPECT(cuda.cuStreamSynchronize(stream) == 0 && cuda.cuStreamDestroy(stream) == 0);
	return memcmp(found, expected, size) == 0;
}

static void refill(struct field *f, uint64_t seed)
{
	free(f->expected);
	f->seed = seed;
	f->expected = draw_bytes(2 * seed + rank, f->d.room);
	upload(f->device, f->expected, f->d.room);
}

static struct field field_of(struct drawn d, uint64_t seed)
{
	struct field f = { .d = d };

	EXPECT(cuda.cuMemAlloc(&f.device, d.room) == 0);
	f.at = (char *)f.device + d.origin;
	refill(&f, seed);
	return f;
}

/* Every other int. */
static struct drawn comb(int blocks)
{
	MPI_Datatype type;

	MPI_Type_vector(blocks, 1, 2, MPI_INT, &type);
	return drawn_of(type, 1);
}

/* What a rank's field of this seed packs to. */
static char *packed_by(int owner, const struct drawn *d, uint64_t seed)
{
	autofree char *source = draw_bytes(2 * seed + owner, d->room);
	char *packed = draw_bytes(0, d->size);

	PMPI_Pack(source + d->origin, d->count, d->type, packed, d->size, &(int){ 0 }, WORLD);
	return packed;
}

static void expect_from_peer(struct field *f, uint64_t seed)
{
	autofree char *packed = packed_by(peer, &f->d, seed);

	PMPI_Unpack(packed, f->d.size, &(int){ 0 }, f->expected + f->d.origin, f->d.count,
		    f->d.type, WORLD);
}

static bool is_right(const struct field *f)
{
	return holds(f->device, f->expected, f->d.room);
}

static void field_close(struct field *f)
{
	EXPECT(is_right(f));
	if (f->d.type != MPI_DATATYPE_NULL)
		MPI_Type_free(&f->d.type);
	EXPECT(cuda.cuMemFree(f->device) == 0);
	free(f->expected);
}

/* Two fields of one shape: `in` is to get the peer's `out`. */
struct pair {
	struct field out, in;
};

#define ARGS(f) (f).at, (f).d.count, (f).d.type

static struct pair pair_of(uint64_t seed, bool is_large)
{
	struct pair p = { field_of(is_large ? comb(LARGE) : draw_type(seed), seed),
			  field_of(is_large ? comb(LARGE) : draw_type(seed), seed + 1000) };

	expect_from_peer(&p.in, seed);
	return p;
}

static void pair_close(struct pair *p)
{
	field_close(&p->in);
	field_close(&p->out);
}

static void pack_and_unpack_with(bool is_on_host)
{
	for (uint64_t seed = 0; seed < 8; seed++) {
		struct pair p = pair_of(seed, false);
		int size = p.out.d.size, position = 3;
		autofree char *mine = packed_by(rank, &p.out.d, seed);
		autofree char *theirs = packed_by(peer, &p.out.d, seed);
		autofree char *host = draw_bytes(0, size + 3);
		uint64_t device;
		char *packed;

		EXPECT(cuda.cuMemAlloc(&device, size + 3) == 0);
		packed = is_on_host ? host : (char *)device;
		EXPECT(class_of(MPI_Pack(ARGS(p.out), packed, size + 2, &position, WORLD)) ==
		       MPI_ERR_TRUNCATE);
		EXPECT(MPI_Pack(ARGS(p.out), packed, size + 3, &position, WORLD) == MPI_SUCCESS);
		EXPECT(position == size + 3);
		EXPECT(is_on_host ? memcmp(host + 3, mine, size) == 0
				  : holds(device + 3, mine, size));

		memcpy(host + 3, theirs, size);
		upload(device + 3, theirs, size);
		position = 3;
		EXPECT(MPI_Unpack(packed, size + 3, &position, ARGS(p.in), WORLD) == MPI_SUCCESS);
		EXPECT(position == size + 3);
		pair_close(&p);
		cuda.cuMemFree(device);
	}
}

static void packed_on_the_gpu(void)
{
	pack_and_unpack_with(false);
}

static void packed_on_the_host(void)
{
	pack_and_unpack_with(true);
}

static void receive(struct field *in, int how, MPI_Status *status)
{
	MPI_Message message;
	MPI_Request request;

	if (how == 0) {
		MPI_Recv(ARGS(*in), MPI_ANY_SOURCE, 7, WORLD, status);
		return;
	}
	MPI_Mprobe(peer, 7, WORLD, &message, MPI_STATUS_IGNORE);
	if (how == 1) {
		MPI_Mrecv(ARGS(*in), &message, status);
	} else {
		MPI_Imrecv(ARGS(*in), &message, &request);
		MPI_Wait(&request, status);
	}
}

static void blocking(void)
{
	int (*const sends[])(const void *, int, MPI_Datatype, int, int,
			     MPI_Comm) = { MPI_Send, MPI_Ssend, MPI_Bsend };

	for (int i = 0; i < 9; i++) {
		struct pair p = pair_of(100 + i, i == 0);
		MPI_Status status;
		int count;

		if (rank == 0)
			sends[i % 3](ARGS(p.out), peer, 7, WORLD);
		receive(&p.in, i / 3, &status);
		EXPECT(is_right(&p.in));
		if (rank == 1)
			sends[i % 3](ARGS(p.out), peer, 7, WORLD);
		MPI_Get_count(&status, p.in.d.type, &count);
		EXPECT(count == p.in.d.count && status.MPI_SOURCE == peer && status.MPI_TAG == 7);
		pair_close(&p);
	}
}

static void both_ways_at_once(void)
{
	struct pair p = pair_of(200, true);

	MPI_Sendrecv(ARGS(p.out), MPI_PROC_NULL, 0, ARGS(p.out), MPI_PROC_NULL, 0, WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Sendrecv(ARGS(p.out), peer, 0, ARGS(p.in), peer, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Sendrecv_replace(ARGS(p.out), peer, 0, peer, 0, WORLD, MPI_STATUS_IGNORE);
	expect_from_peer(&p.out, 200);
	pair_close(&p);
}

/* Completes what it can by one of the nine calls, and returns the indices. */
static int complete(int how, int count, MPI_Request *requests, MPI_Status *statuses, int *done)
{
	MPI_Status *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : statuses;
	int flag = 1, n = 0;

	for (int i = 0; i < count; i++)
		if (requests[i] != MPI_REQUEST_NULL)
			done[n++] = i;
	switch (how) {
	case 0:
		MPI_Wait(&requests[*done], status);
		return 1;
	case 1:
		MPI_Test(&requests[*done], &flag, status);
		return flag;
	case 2:
		MPI_Waitany(count, requests, done, status);
		return 1;
	case 3:
		MPI_Testany(count, requests, done, &flag, status);
		return flag;
	case 4:
		MPI_Waitall(count, requests, statuses);
		return n;
	case 5:
		MPI_Testall(count, requests, &flag, statuses);
		return flag ? n : 0;
	case 6:
		MPI_Waitsome(count, requests, &n, done, statuses);
		return n;
	case 7:
		MPI_Testsome(count, requests, &n, done, statuses);
		return n;
	default:
		MPI_Request_get_status(requests[*done], &flag, status);
		if (flag)
			MPI_Request_free(&requests[*done]);
		return flag;
	}
}

static void every_wait_and_test(void)
{
	int (*const sends[BATCH])(const void *, int, MPI_Datatype, int, int, MPI_Comm,
				  MPI_Request *) = { MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Isend };

	for (int round = 0; round < 18; round++) {
		MPI_Request requests[2 * BATCH];
		MPI_Status statuses[2 * BATCH];
		struct pair pairs[BATCH];
		int done[2 * BATCH];

		for (int i = 0; i < BATCH; i++) {
			pairs[i] = pair_of(300 + round * BATCH + i, i == 0 && round % 2);
			MPI_Irecv(ARGS(pairs[i].in), peer, i, WORLD, &requests[BATCH + i]);
			/* A program may free a type that is in use. */
			MPI_Type_free(&pairs[i].in.d.type);
		}
		for (int i = BATCH - 1; i >= 0; i--)
			sends[i](ARGS(pairs[i].out), peer, i, WORLD, &requests[i]);
		for (int left = 2 * BATCH, n; left; left -= n) {
			n = complete(round / 2, 2 * BATCH, requests,
				     round % 2 ? statuses : MPI_STATUSES_IGNORE, done);
			for (int i = 0; i < n; i++)
				EXPECT(done[i] < BATCH || is_right(&pairs[done[i] - BATCH].in));
		}
		for (int i = 0; i < BATCH; i++)
			pair_close(&pairs[i]);
	}
}

static void persistent_requests(void)
{
	MPI_Status statuses[2];
	MPI_Request requests[2];

	for (int buffered = 0; buffered < 2; buffered++) {
		struct pair p = pair_of(400, true);

		MPI_Recv_init(ARGS(p.in), peer, 0, WORLD, &requests[0]);
		(buffered ? MPI_Bsend_init : MPI_Send_init)(ARGS(p.out), peer, 0, WORLD,
							    &requests[1]);
		/* Open MPI 4 garbles a large buffered send that is started again. */
		for (uint64_t seed = 401; seed < (buffered ? 402 : 404); seed++) {
			refill(&p.out, seed);
			expect_from_peer(&p.in, seed);
			MPI_Startall(2, requests);
			MPI_Waitall(2, requests, statuses);
			EXPECT(is_right(&p.in));
		}
		/* Waiting for one that is not active must not deliver its last message again. */
		refill(&p.in, 405);
		MPI_Waitall(2, requests, statuses);
		MPI_Request_free(&requests[0]);
		MPI_Request_free(&requests[1]);
		pair_close(&p);
	}
}

/* The other end has plain ints on the host, which pass through. */
static void short_and_long_messages(void)
{
	int sent[12], count, result;

	for (int i = 0; i < 12; i++)
		sent[i] = 1000 + i;
	for (int round = 0; round < 8; round++) {
		const int length = (int[]){ 0, 7, 10, 12 }[round % 4];
		struct field in = field_of(comb(10), 500);
		MPI_Request send, request;
		MPI_Status status;

		MPI_Isend(sent, length, MPI_INT, peer, 0, WORLD, &send);
		if (round < 4) {
			result = MPI_Recv(ARGS(in), peer, 0, WORLD, &status);
		} else {
			MPI_Irecv(ARGS(in), peer, 0, WORLD, &request);
			/* With threads, Open MPI 4's MPI_Waitall() hangs on a request that has
			 * failed. */
			for (int done = result = 0; !done && result == MPI_SUCCESS;)
				result = MPI_Testall(1, &request, &done, &status);
			result = class_of(result) == MPI_ERR_IN_STATUS ? status.MPI_ERROR : result;
		}
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		EXPECT(class_of(result) == (length > 10 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));

		/* Of a message that is too long, a library may deliver the start or nothing. */
		MPI_Get_elements(&status, MPI_INT, &count);
		for (int i = 0; i < MIN(count, 10); i++)
			memcpy(in.expected + in.d.origin + sizeof(int[2]) * i, &sent[i],
			       sizeof(int));
		EXPECT(length > 10 || count == length);
		MPI_Get_count(&status, in.d.type, &count);
		EXPECT(length > 10 || count == (length == 7 ? MPI_UNDEFINED : length / 10));
		field_close(&in);
	}
}

static void a_host_buffer_receives(void)
{
	struct field out = field_of(comb(10), 600);
	autofree char *expected = packed_by(peer, &out.d, 600);
	int got[10];

	MPI_Sendrecv(ARGS(out), peer, 0, got, 10, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
	EXPECT(memcmp(got, expected, sizeof(got)) == 0);
	field_close(&out);
}

static void absolute_addresses(void)
{
	struct pair p = pair_of(700, true);
	MPI_Datatype out, in;

	MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){ (MPI_Aint)p.out.at }, p.out.d.type, &out);
	MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){ (MPI_Aint)p.in.at }, p.in.d.type, &in);
	MPI_Type_commit(&out);
	MPI_Type_commit(&in);
	MPI_Sendrecv(MPI_BOTTOM, 1, out, peer, 0, MPI_BOTTOM, 1, in, peer, 0, WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Type_free(&out);
	MPI_Type_free(&in);
	pair_close(&p);
}

static void freed_and_cancelled_requests(void)
{
	struct pair first = pair_of(800, true), second = pair_of(801, true);
	MPI_Request request;
	MPI_Status status;
	int cancelled;

	MPI_Irecv(ARGS(first.out), peer, 99, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	EXPECT(cancelled && is_right(&first.out));

	/* The second must not be staged in the buffer that the first still needs. */
	MPI_Issend(ARGS(first.out), peer, 1, WORLD, &request);
	MPI_Request_free(&request);
	EXPECT(request == MPI_REQUEST_NULL);
	MPI_Sendrecv(ARGS(second.out), peer, 2, ARGS(second.in), peer, 2, WORLD, &status);
	MPI_Recv(ARGS(first.in), peer, 1, WORLD, &status);
	MPI_Barrier(WORLD);
	pair_close(&first);
	pair_close(&second);
}

/* It has no CUDA context. */
static void *swap_often(void *pair)
{
	struct pair *p = pair;
	MPI_Request requests[2];
	MPI_Status statuses[2];

	for (int i = 0; i < 8; i++) {
		MPI_Irecv(ARGS(p->in), peer, (int)p->out.seed, WORLD, &requests[0]);
		MPI_Isend(ARGS(p->out), peer, (int)p->out.seed, WORLD, &requests[1]);
		EXPECT(MPI_Waitall(2, requests, statuses) == MPI_SUCCESS);
	}
	return NULL;
}

static void several_threads(void)
{
	struct pair pairs[3];
	pthread_t threads[3];

	for (int i = 0; i < 3; i++)
		pairs[i] = pair_of(900 + i, false);
	for (int i = 0; i < 3; i++)
		EXPECT(pthread_create(&threads[i], NULL, swap_often, &pairs[i]) == 0);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < 3; i++)
		pair_close(&pairs[i]);
}

static void host_memory_passes_through(void)
{
	struct drawn d = comb(2);
	int out[] = { rank, 5, 6 }, in[] = { -1, -1, -1 };

	MPI_Sendrecv(out, 1, d.type, peer, 0, in, 1, d.type, peer, 0, WORLD, MPI_STATUS_IGNORE);
	EXPECT(in[0] == peer && in[1] == -1 && in[2] == 6);
	EXPECT(class_of(MPI_Send(out, -1, d.type, peer, 0, WORLD)) == MPI_ERR_COUNT);
	EXPECT(class_of(MPI_Send(out, 1, MPI_DATATYPE_NULL, peer, 0, WORLD)) == MPI_ERR_TYPE);
	MPI_Type_free(&d.type);
}

static void start_cuda(void)
{
	struct cuda_context *context;
	struct error error;
	int device = 0;

	EXPECT(cuda_load(&error) == 0 && cuda.cuDeviceGet(&device, 0) == 0);
	EXPECT(cuda.cuDevicePrimaryCtxRetain(&context, device) == 0);
	EXPECT(cuda.cuCtxPushCurrent(context) == 0);
}

#define RUN(test) (current = #test, test())

int main(int argc, char **argv)
{
	static char for_bsend[4 * MiB];
	int level;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Buffer_attach(for_bsend, sizeof(for_bsend));
	peer = !rank;

	RUN(host_memory_passes_through);
	RUN(start_cuda);
	RUN(host_memory_passes_through);
	RUN(packed_on_the_gpu);
	RUN(blocking);
	RUN(both_ways_at_once);
	RUN(every_wait_and_test);
	RUN(persistent_requests);
	RUN(short_and_long_messages);
	RUN(a_host_buffer_receives);
	RUN(absolute_addresses);
	RUN(freed_and_cancelled_requests);
	EXPECT(level == MPI_THREAD_MULTIPLE);
	RUN(several_threads);
	if (argc > 1)
		RUN(packed_on_the_host);

	MPI_Finalize();
	printf("rank %d passed\n", rank);
	fflush(stdout);
	/* libgpudx keeps its buffers for ordinary memory, which the model would take for a leak. */
	if (argc > 1)
		_exit(0);
	return 0;
}
