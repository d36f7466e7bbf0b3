/*
 * Usage: actor UID GID [GID...]
 *
 * A tenant that becomes another user, and then obeys one command a line. It answers each with a
 * number, followed by the library's sentence if that is negative.
 */
#include <grp.h>
#include <stdio.h>

#include <gpudx/gpudx.h>

#include "common/address.h"
#include "proto/rpc.h"

#define PATIENCE (20 * GPUDX_SECOND)
#define MAX_OBJECTS 256
#define MAX_WORDS 8

static struct gpudx_tenant *tenant;
static struct gpudx_queue *queues[MAX_OBJECTS];
static struct gpudx_region *regions[MAX_OBJECTS];
static long objects;
static char *words[MAX_WORDS];
static struct error error; /* of a call that goes around the library */

static long number(unsigned word)
{
	return strtol(words[word], NULL, 10);
}

static bool is(unsigned word, const char *text)
{
	return words[word] && strcmp(words[word], text) == 0;
}

static long added(int result)
{
	if (objects + 1 == MAX_OBJECTS)
		abort();
	return result < 0 ? result : objects++;
}

/* connect NAME */
static long do_connect(void)
{
	return gpudx_connect(words[1], &tenant);
}

/* rx URL [RING_BYTES], tx URL [FROM]; "-" for no URL */
static long do_open(void)
{
	struct gpudx_queue_options o = { .size = sizeof(o), .ring_bytes = 256 * KiB };

	if (is(0, "rx")) {
		o.ring_bytes = words[2] ? (uint64_t)number(2) : o.ring_bytes;
		return added(gpudx_rx_open(tenant, words[1], &o, &queues[objects]));
	}
	o.max_packet = 1024;
	o.from = words[2] ? queues[number(2)] : NULL;
	return added(gpudx_tx_open(tenant, is(1, "-") ? NULL : words[1], &o, &queues[objects]));
}

/* close QUEUE_OR_REGION */
static long do_close(void)
{
	gpudx_queue_close(queues[number(1)]);
	gpudx_region_destroy(regions[number(1)]);
	return 0;
}

/* region host|gpu BYTES */
static long do_region(void)
{
	return added(gpudx_region_create(tenant,
					 is(1, "gpu") ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
					 (size_t)number(2), &regions[objects]));
}

/* send QUEUE COUNT [IP PORT]: full packets. It does not wait for them to leave. */
static long do_send(void)
{
	struct gpudx_queue *q = queues[number(1)];
	struct gpudx_address peer = { 0 };
	int r = 0;

	if (words[3] && !address_parse(words[3], &peer))
		abort();
	peer.port = words[3] ? (uint32_t)number(4) : 0;
	for (long i = 0; r >= 0 && i < number(2); i++) {
		struct gpudx_packet packet;

		r = gpudx_reserve(q, &packet, 1, PATIENCE);
		if (r < 0)
			break;
		packet.peer = peer;
		r = gpudx_send(q, &packet, 1);
	}
	return r;
}

/* flush QUEUE */
static long do_flush(void)
{
	return gpudx_flush(queues[number(1)], PATIENCE);
}

/* recv QUEUE: gives the packet's size */
static long do_recv(void)
{
	struct gpudx_packet packet;
	int r = gpudx_recv(queues[number(1)], &packet, 1, PATIENCE);

	if (r < 0)
		return r;
	gpudx_release(queues[number(1)], &packet, 1);
	return packet.size;
}

/* packets QUEUE, refused QUEUE */
static long do_count(void)
{
	struct gpudx_queue_stats stats = { .size = sizeof(stats) };
	int r = gpudx_queue_get_stats(queues[number(1)], &stats);

	return r < 0 ? r : (long)(is(0, "packets") ? stats.packets : stats.dropped_refused);
}

/* Fills in a request that names an object by its id, which the library has no call for. */
static void name_object(Gpudx__V1__Request *request, Gpudx__V1__Id *id, Gpudx__V1__OpenQueue *open)
{
	id->id = open->from = (uint64_t)number(2);
	request->get_queue = id; /* the members of a oneof are a union */
	if (is(1, "get_queue")) {
		request->kind_case = GPUDX__V1__REQUEST__KIND_GET_QUEUE;
	} else if (is(1, "close_queue")) {
		request->kind_case = GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE;
	} else if (is(1, "destroy_region")) {
		request->kind_case = GPUDX__V1__REQUEST__KIND_DESTROY_REGION;
	} else {
		open->ring_version = GPUDX_DESCRIPTOR_VERSION;
		open->direction = GPUDX__V1__DIRECTION__TX;
		request->kind_case = GPUDX__V1__REQUEST__KIND_OPEN_QUEUE;
		request->open_queue = open;
	}
}

/* name get_queue|close_queue|destroy_region|from ID: as a tenant of its own */
static long do_name(void)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__OpenQueue open = GPUDX__V1__OPEN_QUEUE__INIT;
	Gpudx__V1__Hello hello = GPUDX__V1__HELLO__INIT;
	Gpudx__V1__Id id = GPUDX__V1__ID__INIT;
	struct rpc rpc;
	int r = rpc_connect(&rpc, NULL, &error);

	if (r < 0)
		return r;
	request.kind_case = GPUDX__V1__REQUEST__KIND_HELLO;
	request.hello = &hello;
	r = rpc_call(&rpc, &request, GPUDX__V1__REPLY__KIND_WELCOME, NULL, NULL, &error);
	name_object(&request, &id, &open);
	if (r == 0)
		r = rpc_call(&rpc, &request, GPUDX__V1__REPLY__KIND_DONE, NULL, NULL, &error);
	rpc_close(&rpc);
	return r;
}

static long obey(char *line)
{
	static const struct {
		const char *name;
		long (*run)(void);
	} commands[] = {
		{ "connect", do_connect }, { "rx", do_open },       { "tx", do_open },
		{ "close", do_close },     { "region", do_region }, { "send", do_send },
		{ "flush", do_flush },     { "recv", do_recv },     { "packets", do_count },
		{ "refused", do_count },   { "name", do_name },
	};
	char *rest = NULL;

	for (size_t i = 0; i < MAX_WORDS; i++)
		words[i] = strtok_r(i ? NULL : line, " \n", &rest);
	error.code = 0;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (is(0, commands[i].name))
			return commands[i].run();
	abort();
}

int main(int argc, char **argv)
{
	autofree gid_t *ids = calloc((size_t)argc, sizeof(*ids));
	char line[512];

	if (!ids || argc < 3)
		return 2;
	for (int i = 1; i < argc; i++)
		ids[i] = (gid_t)strtoul(argv[i], NULL, 10);
	if (setgroups((size_t)argc - 3, ids + 3) < 0 || setgid(ids[2]) < 0 || setuid(ids[1]) < 0) {
		perror("actor");
		return 1;
	}
	while (fgets(line, sizeof(line), stdin)) {
		long result = obey(line);
		const char *why = error.code ? error.message : gpudx_last_error();

		printf("%ld %s\n", result, result < 0 ? why : "");
		fflush(stdout);
	}
	gpudx_disconnect(tenant);
	return 0;
}
