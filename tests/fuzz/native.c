/*
 * Sequences of native datagrams, from clients that keep to the protocol until the input makes them
 * stray. Answers are right, a source without a token gains neither volume nor state, and a request
 * that has arrived whole can be pulled.
 */
#include "server.h"

#define HEADER sizeof(struct matmul_header)
#define CLIENTS 4

struct client {
	uint16_t port;
	uint64_t token; /* the latest that it was given */
	struct matmul_header h;
};

static struct plain *plain;

static uint64_t stream_of(const struct client *c, const struct matmul_header *h)
{
	return h->id * 31 + c->port;
}

static void check_answer(const struct client *c, const struct matmul_header *h)
{
	const float *floats = (const float *)(plain->reply + HEADER);
	uint32_t first = h->index * h->chunk, outputs = (uint32_t)h->m * h->n, count;
	uint64_t stream = stream_of(c, h);

	REQUIRE(first < outputs);
	count = MIN(h->chunk, outputs - first);
	REQUIRE(plain->replies > 1 || plain->reply_bytes == HEADER + sizeof(float) * count);
	/* Both ends and a few between: a whole product would take most of the time. */
	for (uint32_t sample = 0; sample < 8; sample++) {
		uint32_t i = (count - 1) * sample / 7, row = (first + i) / h->n;
		float sum = 0;

		for (uint32_t j = 0; j < h->k; j++)
			sum += server_float(stream, row * h->k + j) *
			       server_float(stream, h->m * h->k + j * h->n + (first + i) % h->n);
		REQUIRE(floats[i] == sum);
	}
}

/* Returns the last reply's header, or zeros. */
static struct matmul_header ask(struct client *c, struct matmul_header h, size_t size)
{
	uint32_t open = plain->server.table->open;
	struct matmul_header reply = { 0 };

	server_packet(c->port, &h, HEADER, size, stream_of(c, &h), h.index * h.chunk);
	/* Every token has this bit. */
	if (!(h.token & 2))
		REQUIRE(plain->reply_bytes <= size && plain->server.table->open == open);
	if (!plain->replies)
		return reply;

	memcpy(&reply, plain->reply, HEADER);
	REQUIRE(reply.magic == MATMUL_MAGIC && reply.id == h.id && reply.chunk == h.chunk);
	REQUIRE(reply.m == h.m && reply.k == h.k && reply.n == h.n);
	REQUIRE(reply.type >= MATMUL_ANSWER && reply.type <= MATMUL_GONE);
	REQUIRE(plain->replies <= 1 + MATMUL_MAX_PULL && reply.window <= 4 * MiB);
	if (reply.type == MATMUL_ANSWER)
		check_answer(c, &reply);
	else if (reply.type == MATMUL_MISSING)
		REQUIRE(plain->reply_bytes == HEADER + round_up(reply.count, 32) / 8);
	else
		REQUIRE(plain->reply_bytes == HEADER);
	if (reply.token)
		c->token = reply.token;
	return reply;
}

static struct matmul_header header_of(const struct client *c, uint8_t type, uint32_t index)
{
	struct matmul_header h = c->h;

	h.type = type;
	h.index = index;
	h.token = c->token;
	return h;
}

static uint32_t chunks_of(const struct client *c)
{
	return matmul_chunks(matmul_inputs(&c->h), c->h.chunk);
}

static size_t size_of(const struct matmul_header *h)
{
	if (h->type != MATMUL_DATA)
		return HEADER;
	return HEADER + sizeof(float) * matmul_chunk_floats(matmul_inputs(h), h->chunk, h->index);
}

static struct matmul_header say(struct client *c, uint8_t type, uint32_t index)
{
	struct matmul_header h = header_of(c, type, index), reply = ask(c, h, size_of(&h));

	if (reply.type != MATMUL_RETRY)
		return reply;
	reply = ask(c, header_of(c, type, index), size_of(&h));
	REQUIRE(reply.type != MATMUL_RETRY);
	return reply;
}

static void send_whole(struct client *c)
{
	struct matmul_header reply;

	if (matmul_stateless(&c->h)) {
		REQUIRE(say(c, MATMUL_DATA, 0).type == MATMUL_ANSWER);
		return;
	}
	if (say(c, MATMUL_QUERY, 0).type != MATMUL_MISSING)
		return;
	for (uint32_t index = chunks_of(c); index--;)
		say(c, MATMUL_DATA, index);
	reply = say(c, MATMUL_QUERY, 0);
	REQUIRE(reply.type == MATMUL_ACK && reply.flags == MATMUL_READY);
}

static uint16_t take_side(struct input *in)
{
	uint32_t side = below(in, 256);

	return (uint16_t)(1 + (side < 250 ? side : below(in, MATMUL_MAX_SIDE)));
}

static void choose_request(struct client *c, struct input *in)
{
	c->h.id = below(in, 256);
	c->h.m = take_side(in);
	c->h.k = take_side(in);
	c->h.n = take_side(in);
	c->h.chunk = (uint16_t)(64 + 4 * below(in, (MATMUL_MAX_CHUNK - 64) / 4 + 1));
	c->h.flags = (uint8_t)below(in, 2);
	c->h.count = below(in, 256);
}

/* A proper datagram with one byte of its header changed, or its size. */
static void stray(struct client *c, struct input *in)
{
	struct matmul_header h = header_of(c, (uint8_t)(1 + below(in, 4)), 0);
	uint32_t at = below(in, HEADER + 1);
	size_t size = size_of(&h);

	if (at < HEADER)
		((uint8_t *)&h)[at] = (uint8_t)take(in, 1);
	else
		size = take(in, 2);
	ask(c, h, size);
}

static void anything(struct client *c, struct input *in)
{
	struct matmul_header h;

	take_bytes(in, &h, HEADER);
	h.token = h.token & 1 ? c->token : h.token;
	ask(c, h, take(in, 2));
}

/* More requests than the table holds. */
static void crowd(struct client *c, struct input *in)
{
	for (uint32_t n = below(in, 1200); n; n--) {
		c->h.id++;
		say(c, MATMUL_QUERY, 0);
	}
}

static void step(struct client *c, struct input *in)
{
	switch (below(in, 10)) {
	case 0:
		choose_request(c, in);
		break;
	case 1:
		send_whole(c);
		break;
	case 2:
		say(c, MATMUL_DATA, (uint32_t)take(in, 2) % chunks_of(c));
		break;
	case 3:
		say(c, MATMUL_QUERY, 32 * below(in, 256));
		break;
	case 4:
		say(c, MATMUL_PULL, below(in, 256));
		break;
	case 5:
		say(c, MATMUL_DONE, 0);
		break;
	case 6:
		stray(c, in);
		break;
	case 7:
		anything(c, in);
		break;
	case 8:
		crowd(c, in);
		break;
	default:
		server_tick(UINT64_C(1) << below(in, 40));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };
	struct client clients[CLIENTS];

	plain = server_begin(0);
	/* Two clients to a port, so that their ids can clash. */
	for (unsigned i = 0; i < CLIENTS; i++)
		clients[i] = (struct client){ .port = (uint16_t)(1 + i / 2),
					      .h = { MATMUL_MAGIC, .m = 9, .k = 8, .n = 9,
						     .chunk = 64, .count = 1 } };
	while (in.left && !server_tired())
		step(&clients[below(&in, CLIENTS)], &in);
	server_end();
	return 0;
}
