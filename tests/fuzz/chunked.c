/*
 * Sequences of chunked datagrams. Every reply is part of a right product, a request that has
 * arrived whole is multiplied, and no more leaves than half of what came.
 */
#include "server.h"

#define HEADER sizeof(struct chunked_header)
#define CLIENTS 3
#define MAX_SIDE 160 /* more than the heap takes */

static struct plain *plain;
static uint64_t bytes_in, bytes_out;

static uint64_t stream_of(uint32_t matrix, uint32_t total_chunks)
{
	return (uint64_t)total_chunks * 2 + matrix;
}

static uint32_t chunks_of(uint32_t side)
{
	return (side * side + CHUNKED_FLOATS - 1) / CHUNKED_FLOATS;
}

static struct chunked_header header_of(uint32_t matrix, uint32_t side, uint32_t index)
{
	return (struct chunked_header){ matrix, index, chunks_of(side),
					MIN(CHUNKED_FLOATS, side * side - index * CHUNKED_FLOATS) };
}

static size_t size_of(const struct chunked_header *h)
{
	return HEADER + sizeof(float) * h->chunk_size;
}

/* Whether the reply fits the product of that side, column by column. */
static bool fits(const struct chunked_header *h, const float *floats, uint32_t side)
{
	if (chunks_of(side) != h->total_chunks ||
	    header_of(CHUNKED_RESULT, side, h->chunk_id).chunk_size != h->chunk_size)
		return false;
	for (uint32_t sample = 0; sample < 8; sample++) {
		uint32_t i = (h->chunk_size - 1) * sample / 7,
			 at = h->chunk_id * CHUNKED_FLOATS + i;
		float sum = 0;

		for (uint32_t j = 0; j < side; j++)
			sum += server_float(stream_of(0, h->total_chunks), at % side * side + j) *
			       server_float(stream_of(1, h->total_chunks), j * side + at / side);
		if (floats[i] != sum)
			return false;
	}
	return true;
}

static void tick(uint64_t ns)
{
	struct chunked_header h;
	uint32_t side = 1;

	server_tick(ns);
	bytes_out += plain->reply_bytes;
	REQUIRE(2 * bytes_out <= bytes_in);
	if (!plain->replies)
		return;
	memcpy(&h, plain->reply, HEADER);
	REQUIRE(h.matrix_id == CHUNKED_RESULT && h.chunk_id < h.total_chunks);
	/* A reply does not name its side. */
	while (!fits(&h, (const float *)(plain->reply + HEADER), side))
		REQUIRE(++side <= MAX_SIDE);
}

static void tell(uint16_t port, struct chunked_header h, size_t size)
{
	server_packet(port, &h, HEADER, size, stream_of(h.matrix_id, h.total_chunks),
		      h.chunk_id * CHUNKED_FLOATS);
	bytes_in += size;
	REQUIRE(plain->replies == 0);
}

static void send_matrix(uint16_t port, uint32_t matrix, uint32_t side)
{
	for (uint32_t index = chunks_of(side); index--;) {
		struct chunked_header h = header_of(matrix, side, index);

		tell(port, h, size_of(&h));
	}
}

/* From a port that nothing else has used. */
static void send_whole(uint16_t port, uint32_t side)
{
	const uint64_t *now = plain->server.table->counters;
	uint64_t before[COUNTERS];

	memcpy(before, now, sizeof(before));
	send_matrix(port, CHUNKED_B, side);
	send_matrix(port, CHUNKED_A, side);
	REQUIRE(now[COUNT_MALFORMED] == before[COUNT_MALFORMED]);
	if (now[COUNT_BUSY] == before[COUNT_BUSY] &&
	    now[COUNT_TOO_LARGE] == before[COUNT_TOO_LARGE])
		REQUIRE(now[COUNT_ANSWERS] == before[COUNT_ANSWERS] + 1);
}

static void step(struct input *in, uint16_t *fresh_port)
{
	uint16_t port = (uint16_t)(1 + below(in, CLIENTS));
	uint32_t side = 1 + below(in, MAX_SIDE), matrix = below(in, 2);
	struct chunked_header h = header_of(matrix, side, below(in, chunks_of(side)));
	uint32_t at;

	switch (below(in, 7)) {
	case 0:
		send_whole(++*fresh_port, side);
		break;
	case 1:
		send_matrix(port, matrix, side);
		break;
	case 2:
		tell(port, h, size_of(&h));
		break;
	case 3:
		at = below(in, HEADER);
		((uint8_t *)&h)[at] = (uint8_t)take(in, 1);
		tell(port, h, size_of(&h) % UINT16_MAX);
		break;
	case 4:
		take_bytes(in, &h, HEADER);
		tell(port, h, take(in, 2));
		break;
	case 5: /* more requests than the table holds */
		for (uint32_t n = below(in, 1200); n && !server_tired(); n--)
			tell(++*fresh_port, header_of(matrix, 1, 0), HEADER + sizeof(float));
		break;
	default:
		tick(UINT64_C(1) << below(in, 36));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };
	uint16_t fresh_port = CLIENTS;

	plain = server_begin(CHUNKED_REPLY_PORT);
	bytes_in = bytes_out = 0;
	while (in.left && !server_tired())
		step(&in, &fresh_port);
	tick(GPUDX_SECOND);
	server_end();
	return 0;
}
