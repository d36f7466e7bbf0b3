/*
 * Sequences of control messages from several users, into a whole daemon. Each gets one reply or
 * ends its own connection. Nobody exceeds a quota, or sees or touches what is another's. The
 * daemon's totals match a model's, and its descriptors come back.
 */
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <gpudx/detail/sync.h>

#include "choose.h"
#include "inside.h"
#include "proto/rpc.h"

#define CLIENTS 4
#define MAX_STEPS 40
#define DEADLINE_MS 30000
#define BUFFER_BYTES (3168 * KiB) /* of a queue on `local` */
#define PEER_BYTES 4096
#define HANDLE_BYTES 256

int LLVMFuzzerInitialize(int *argc, char ***argv);

struct holding {
	uint64_t id, bytes; /* 0 once it is given back */
	bool queue;
	uint64_t rma_bytes; /* of an RMA queue with no peers or handles */
};

struct client {
	int fd; /* or -1 */
	uid_t uid;
	uint64_t tenant; /* or 0 */
	unsigned count;
	struct holding holdings[MAX_STEPS];
};

struct totals {
	uint64_t tenants, queues, regions, bytes;
};

static struct client clients[CLIENTS], observer;
static struct ids latest;
static unsigned idle_descriptors;

/* NULL if the daemon has hung up. */
static Gpudx__V1__Reply *await(const struct client *c, struct wire_fds *fds)
{
	struct pollfd readable = { .fd = c->fd, .events = POLLIN };
	ProtobufCMessage *reply = NULL;
	int r;

	while ((r = poll(&readable, 1, DEADLINE_MS)) < 0)
		;
	REQUIRE(r == 1);
	r = wire_recv(c->fd, &gpudx__v1__reply__descriptor, &reply, fds);
	REQUIRE(r == 0 || r == -ECONNRESET);
	return (Gpudx__V1__Reply *)reply;
}

static Gpudx__V1__Reply *ask(const struct client *c, Gpudx__V1__Request__KindCase kind, uint64_t id)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Id body = GPUDX__V1__ID__INIT;
	Gpudx__V1__Reply *reply;

	/* With an id of 0 the body is empty, which suits any kind. */
	body.id = id;
	request.serial = 1;
	request.kind_case = kind;
	request.evict = &body;
	REQUIRE(wire_send(c->fd, &request.base, NULL) == 0);
	reply = await(c, NULL);
	REQUIRE(reply && reply->serial == 1);
	return reply;
}

static void hang_up(struct client *c)
{
	close_fd(&c->fd);
	c->tenant = c->count = 0;
}

static void expect_end(struct client *c, uint32_t code)
{
	autoreply Gpudx__V1__Reply *reply = await(c, NULL);

	REQUIRE(reply && reply->serial == 0 && reply->kind_case == GPUDX__V1__REPLY__KIND_ERROR);
	REQUIRE(reply->error->code == code && !await(c, NULL));
	hang_up(c);
}

/* Of one user, or of all. */
static struct totals totals_of(const uid_t *uid)
{
	struct totals sum = { 0 };

	for (const struct client *c = clients; c < clients + CLIENTS; c++) {
		if (uid && c->uid != *uid)
			continue;
		sum.tenants += c->tenant != 0;
		for (const struct holding *h = c->holdings; h < c->holdings + c->count; h++) {
			*(h->queue ? &sum.queues : &sum.regions) += h->id != 0;
			sum.bytes += h->bytes;
		}
	}
	return sum;
}

static bool totals_match(void)
{
	autoreply Gpudx__V1__Reply *reply = ask(&observer, GPUDX__V1__REQUEST__KIND_GET_STATUS, 0);
	const Gpudx__V1__Status *status = reply->status;
	struct totals sum = totals_of(NULL);

	REQUIRE(reply->kind_case == GPUDX__V1__REPLY__KIND_STATUS);
	return status->tenants == sum.tenants && status->queues == sum.queues &&
	       status->regions == sum.regions && status->host_bytes == sum.bytes;
}

static bool descriptors_match(void)
{
	return inside_descriptors() == idle_descriptors;
}

/* The daemon learns of a hang-up a little later. */
static void eventually(bool (*holds)(void))
{
	for (uint64_t start = gpudx_now(); !holds(); usleep(50))
		REQUIRE(gpudx_now() - start < DEADLINE_MS * UINT64_C(1000000));
}

static struct holding *holding_of(struct client *c, bool queue, uint64_t id)
{
	for (struct holding *h = c->holdings; h < c->holdings + c->count; h++)
		if (id && h->id == id && h->queue == queue)
			return h;
	return NULL;
}

static struct client *client_of(uint64_t tenant)
{
	for (struct client *c = clients; c < clients + CLIENTS; c++)
		if (tenant && c->tenant == tenant)
			return c;
	return NULL;
}

static bool may_see(const struct client *c, const struct client *other)
{
	return other && (c->uid == 0 || c->uid == other->uid);
}

static void hold(struct client *c, struct holding holding, int memfd)
{
	uint64_t *last = holding.queue ? &latest.queue : &latest.region;
	struct stat st;

	REQUIRE(c->tenant && holding.id > *last);
	REQUIRE(fstat(memfd, &st) == 0 &&
		(uint64_t)st.st_size + (holding.rma_bytes ? BUFFER_BYTES : 0) == holding.bytes);
	REQUIRE(ftruncate(memfd, 0) < 0);
	*last = holding.id;
	c->holdings[c->count++] = holding;
	REQUIRE(totals_of(&c->uid).queues <= QUOTA_QUEUES &&
		totals_of(&c->uid).bytes <= QUOTA_BYTES);
}

static void check_lists(const struct client *c, const Gpudx__V1__Reply *reply)
{
	if (reply->kind_case == GPUDX__V1__REPLY__KIND_TENANTS) {
		for (size_t i = 0; i < reply->tenants->n_tenants; i++) {
			const Gpudx__V1__Tenant *t = reply->tenants->tenants[i];

			REQUIRE(may_see(c, client_of(t->id)));
			if (*t->name)
				require_sentence(t->name);
		}
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_QUEUES) {
		for (size_t i = 0; i < reply->queues->n_queues; i++)
			REQUIRE(may_see(c, client_of(reply->queues->queues[i]->tenant)));
	}
}

/* Requests whose outcome the model knows. */
static void check_outcome(struct client *c, const Gpudx__V1__Request *request, bool granted)
{
	struct holding *h = NULL;
	struct client *victim;

	switch (request->kind_case) {
	case GPUDX__V1__REQUEST__KIND_HELLO:
		REQUIRE(granted == !c->tenant);
		break;
	case GPUDX__V1__REQUEST__KIND_OPEN_QUEUE:
		REQUIRE(!granted || !request->open_queue->from ||
			holding_of(c, true, request->open_queue->from));
		break;
	case GPUDX__V1__REQUEST__KIND_GET_QUEUE:
		REQUIRE(granted == !!holding_of(c, true, request->get_queue->id));
		break;
	case GPUDX__V1__REQUEST__KIND_RMA_CALL:
		h = holding_of(c, true, request->rma_call->queue);
		REQUIRE(!granted || (h && h->rma_bytes));
		break;
	case GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE:
	case GPUDX__V1__REQUEST__KIND_DESTROY_REGION:
		h = holding_of(c, request->kind_case == GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE,
			       request->close_queue->id);
		REQUIRE(granted == !!h);
		if (h)
			h->id = h->bytes = 0;
		break;
	case GPUDX__V1__REQUEST__KIND_EVICT:
		victim = client_of(request->evict->id);
		REQUIRE(granted == (victim != c && may_see(c, victim)));
		if (granted)
			expect_end(victim, ECONNABORTED);
		break;
	case GPUDX__V1__REQUEST__KIND_RELOAD:
		REQUIRE(granted == (c->uid == 0));
		break;
	default:
		break;
	}
}

static void count_peers_and_handles(struct client *c)
{
	for (struct holding *h = c->holdings; h < c->holdings + c->count; h++) {
		autoreply Gpudx__V1__Reply *reply = NULL;

		if (!h->id || !h->rma_bytes)
			continue;
		reply = ask(c, GPUDX__V1__REQUEST__KIND_GET_QUEUE, h->id);
		REQUIRE(reply->kind_case == GPUDX__V1__REPLY__KIND_QUEUE && reply->queue->rma);
		h->bytes = h->rma_bytes + (uint64_t)reply->queue->rma->peers * PEER_BYTES +
			   (uint64_t)reply->queue->rma->handles * HANDLE_BYTES;
	}
	REQUIRE(totals_of(&c->uid).bytes <= QUOTA_BYTES);
}

static void remember(const Gpudx__V1__RmaResult *result)
{
	if (result->place) {
		memmove(latest.places + 1, latest.places,
			sizeof(latest.places) - sizeof(*latest.places));
		latest.places[0] = result->place;
	}
	if (result->blob.len) {
		REQUIRE(result->blob.len == sizeof(*latest.blobs));
		latest.blobs[1] = latest.blobs[0];
		memcpy(latest.blobs, result->blob.data, result->blob.len);
	}
}

static void check_reply(struct client *c, const Gpudx__V1__Request *request)
{
	__attribute__((cleanup(wire_fds_close))) struct wire_fds fds = { 0 };
	autoreply Gpudx__V1__Reply *reply = await(c, &fds);
	unsigned expected_fds = 0;

	REQUIRE(reply && reply->serial == request->serial);
	check_outcome(c, request, reply->kind_case != GPUDX__V1__REPLY__KIND_ERROR);
	check_lists(c, reply);
	if (reply->kind_case == GPUDX__V1__REPLY__KIND_ERROR) {
		REQUIRE(reply->error->code > 0 && reply->error->code < 4096);
		require_sentence(reply->error->message);
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_WELCOME) {
		REQUIRE(reply->welcome->tenant > latest.tenant);
		c->tenant = latest.tenant = reply->welcome->tenant;
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_RMA_RESULT) {
		remember(reply->rma_result);
		expected_fds = reply->rma_result->map_bytes > 0;
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_OPENED_QUEUE &&
		   reply->opened_queue->rma) {
		uint64_t size = reply->opened_queue->rma->size + BUFFER_BYTES;

		latest.rma_queue = reply->opened_queue->queue->id;
		latest.set_up = 0;
		latest.set_up_end = SET_UP_STEPS - request->serial % 16 / 2;
		hold(c, (struct holding){ latest.rma_queue, size, true, size }, fds.fd[0]);
		expected_fds = 2;
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_OPENED_QUEUE) {
		const Gpudx__V1__Queue *q = reply->opened_queue->queue;

		REQUIRE(q->local_port >= FIRST_PORT && q->tenant == c->tenant);
		hold(c, (struct holding){ q->id, reply->opened_queue->ring->size, true, 0 },
		     fds.fd[0]);
		expected_fds = 2;
	} else if (reply->kind_case == GPUDX__V1__REPLY__KIND_REGION) {
		REQUIRE(reply->region->size >= request->create_region->size);
		hold(c, (struct holding){ reply->region->id, reply->region->size, false, 0 },
		     fds.fd[0]);
		expected_fds = 1;
	}
	REQUIRE(fds.count == expected_fds);
	count_peers_and_handles(c);
}

static void join(struct client *c, struct input *in)
{
	static const uid_t users[] = { ALICE, BOB, 0, ALICE, BOB, STRANGER };
	autoreply Gpudx__V1__Reply *reply = NULL;

	c->uid = users[below(in, ARRAY_SIZE(users))];
	c->fd = inside_connect(c->uid);
	if (c->uid == STRANGER) {
		expect_end(c, EACCES);
	} else if (below(in, 8) < 7) {
		reply = ask(c, GPUDX__V1__REQUEST__KIND_HELLO, 0);
		REQUIRE(reply->kind_case == GPUDX__V1__REPLY__KIND_WELCOME);
		c->tenant = latest.tenant = reply->welcome->tenant;
	}
}

/* Goes, or is evicted, with a request in the daemon's hands. */
static void abandon(struct client *c, bool evicted)
{
	if (evicted && c->tenant)
		gpudx__v1__reply__free_unpacked(
			ask(&observer, GPUDX__V1__REQUEST__KIND_EVICT, c->tenant), NULL);
	hang_up(c);
	eventually(totals_match);
}

static void step(struct client *c, struct input *in)
{
	uint8_t message[2048];
	size_t size = choose_request(in, &latest, message);
	Gpudx__V1__Request *request = gpudx__v1__request__unpack(NULL, size, message);
	uint32_t then = below(in, 16);

	if (latest.set_up < latest.set_up_end)
		latest.set_up++;
	REQUIRE(send(c->fd, message, size, MSG_NOSIGNAL) == (ssize_t)size);
	if (!request)
		expect_end(c, EPROTO);
	else if (then >= 14 && request->kind_case != GPUDX__V1__REQUEST__KIND_EVICT &&
		 request->kind_case != GPUDX__V1__REQUEST__KIND_HELLO)
		abandon(c, then == 15);
	else
		check_reply(c, request);
	protobuf_c_message_free_unpacked(request ? &request->base : NULL, NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	inside_start();
	observer.fd = inside_connect(0);
	/* What CUDA opens stays open. */
	gpudx__v1__reply__free_unpacked(ask(&observer, GPUDX__V1__REQUEST__KIND_LIST_DEVICES, 0),
					NULL);
	idle_descriptors = inside_descriptors();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };

	for (struct client *c = clients; c < clients + CLIENTS; c++)
		*c = (struct client){ .fd = -1 };
	latest.set_up_end = 0;
	for (unsigned steps = 0, turn = 0; in.left && steps < MAX_STEPS; steps++) {
		struct client *c;

		if (latest.set_up >= latest.set_up_end)
			turn = below(&in, CLIENTS);
		c = &clients[turn];
		if (c->fd < 0)
			join(c, &in);
		if (c->fd >= 0)
			step(c, &in);
	}
	eventually(totals_match);
	for (struct client *c = clients; c < clients + CLIENTS; c++)
		hang_up(c);
	eventually(totals_match);
	eventually(descriptors_match);
	return 0;
}
