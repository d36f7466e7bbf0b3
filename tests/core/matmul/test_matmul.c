/* The parts of gpudx-matmul that need a set clock, or very many inputs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "apps/matmul/core/token.h"
#include "apps/matmul/flow.h"
#include "apps/matmul/npy.h"
#include "plain.h"

#define MIB (UINT64_C(1) << 20)

static unsigned seed = 1;

static uint32_t below(uint32_t limit)
{
	return (uint32_t)rand_r(&seed) % limit;
}

static struct matmul_header ask(struct plain *p, uint16_t port, struct matmul_header h)
{
	plain_packet(p, port, &h, sizeof(h));
	memcpy(&h, p->reply, sizeof(h));
	return p->replies ? h : (struct matmul_header){ 0 };
}

static struct matmul_header query(uint64_t id, uint64_t token, uint16_t side)
{
	return (struct matmul_header){ .magic = MATMUL_MAGIC,
				       .type = MATMUL_QUERY,
				       .id = id,
				       .token = token,
				       .m = side,
				       .k = side,
				       .n = side,
				       .chunk = 64 };
}

static uint64_t token_for(struct plain *p, uint16_t port)
{
	return ask(p, port, query(0, 0, 100)).token;
}

static void assert_expires_to_nothing(struct plain *p)
{
	const struct table *table = p->server.table;

	p->now += 1000 * GPUDX_SECOND;
	for (int i = 0; i < 1000 && table->open; i++)
		plain_tick(p);
	assert_int_equal(table->open, 0);
	assert_int_equal(table->receiving, 0);
	assert_int_equal(table->extents, 0);
	assert_int_equal(table->lock, 0);
	for (unsigned i = 0; i < TABLE_SIZE; i++)
		assert_int_equal(table->requests[i].word & WORD_PINS, 0);
}

/* The key is the bytes 0 to 15 and the message 0 to 30; `openssl mac SIPHASH` gave the result. */
static void siphash_matches_openssl(void **state)
{
	const uint64_t words[4] = { 0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110,
				    0x001e1d1c1b1a1918 };

	(void)state;
	assert_int_equal(siphash31(words, words), 0x32d892fad841c342);
}

static void a_token_lasts_69_to_137_seconds(void **state)
{
	struct plain *p = plain_open(MIB, 0);

	(void)state;
	for (uint64_t id = 1; id < 40; id++) {
		uint64_t issued = id * 7 * GPUDX_SECOND, token;
		struct matmul_header reply;

		p->now = issued;
		token = token_for(p, 1);
		p->now = issued + 68 * GPUDX_SECOND;
		reply = ask(p, 1, query(id, token, 20));
		assert_int_equal(reply.type, MATMUL_MISSING);
		assert_int_equal(reply.token, token_for(p, 1));
		p->now = issued + 138 * GPUDX_SECOND;
		assert_int_equal(ask(p, 1, query(id, token, 20)).type, MATMUL_RETRY);
	}
	plain_close(p);
}

/* Side 288 takes 0.95 MiB, and side 400 takes 1.83. */
static void the_heap_joins_its_gaps(void **state)
{
	struct plain *p = plain_open(4 * MIB, 0);
	uint64_t token = token_for(p, 1);
	const uint64_t order[] = { 1, 3, 2 };

	(void)state;
	for (uint64_t id = 1; id <= 4; id++)
		assert_int_equal(ask(p, 1, query(id, token, 288)).type, MATMUL_MISSING);
	for (unsigned i = 0; i < 3; i++) {
		struct matmul_header done = query(order[i], token, 288);

		assert_int_equal(ask(p, 1, query(5, token, 400)).type, MATMUL_BUSY);
		done.type = MATMUL_DONE;
		ask(p, 1, done);
	}
	assert_int_equal(ask(p, 1, query(5, token, 400)).type, MATMUL_MISSING);
	assert_int_equal(ask(p, 1, query(6, token, 288)).type, MATMUL_MISSING);
	assert_int_equal(ask(p, 1, query(7, token, 288)).type, MATMUL_BUSY);
	assert_expires_to_nothing(p);
	plain_close(p);
}

static void a_full_table_is_busy_until_requests_expire(void **state)
{
	struct plain *p = plain_open(MIB, 0);
	uint64_t token = token_for(p, 1);
	unsigned opened = 0;

	(void)state;
	for (uint64_t id = 1; id <= 5000; id++)
		opened += ask(p, 1, query(id, token, 20)).type == MATMUL_MISSING;
	assert_int_equal(opened, 1024);
	assert_int_equal(p->server.table->counters[COUNT_BUSY], 5000 - 1024);
	assert_int_equal(ask(p, 1, query(1, token, 20)).window, 16 << 10);

	assert_expires_to_nothing(p);
	token = token_for(p, 1);
	assert_int_equal(ask(p, 1, query(1, token, 20)).type, MATMUL_GONE);
	assert_int_equal(ask(p, 1, query(5000, token, 20)).type, MATMUL_MISSING);
	plain_close(p);
}

static void damage(uint8_t *bytes, uint32_t header, uint32_t *size)
{
	if (below(4) == 0)
		bytes[below(header)] ^= 1 << below(8);
	if (below(16) == 0)
		*size = below(*size + 8);
}

static void native_survives_damaged_packets(void **state)
{
	static const uint16_t shapes[][3] = { { 4, 4, 4 },     { 8, 1, 8 },   { 9, 9, 9 },
					      { 130, 1, 130 }, { 20, 30, 5 }, { 200, 200, 200 } };
	struct plain *p = plain_open(2 * MIB, 0);
	const uint64_t *counters = p->server.table->counters;
	uint64_t token = token_for(p, 1);
	uint8_t bytes[512] = { 0 };

	(void)state;
	for (unsigned i = 0; i < 30000; i++) {
		uint32_t shape = below(6), size = 48, open = p->server.table->open;
		struct matmul_header h = query(i / 500 * 6 + shape, token, 1);
		uint16_t port = below(8) ? 1 : 2;

		h.m = shapes[shape][0];
		h.k = shapes[shape][1];
		h.n = shapes[shape][2];
		h.type = below(4) ? MATMUL_DATA : 2 + below(3);
		h.count = below(4);
		if (h.type == MATMUL_DATA) {
			h.index = below(matmul_chunks(matmul_inputs(&h), 64));
			size += 4 * matmul_chunk_floats(matmul_inputs(&h), 64, h.index);
		}
		memcpy(bytes, &h, sizeof(h));
		damage(bytes, sizeof(h), &size);
		plain_packet(p, port, bytes, size);

		/* The token is not this port's. */
		if (port == 2) {
			assert_true(p->reply_bytes <= size);
			assert_int_equal(p->server.table->open, open);
		}
		if (i % 1000 == 999) {
			assert_expires_to_nothing(p);
			token = token_for(p, 1);
		}
	}
	assert_true(p->jobs > 10 && counters[COUNT_MALFORMED] > 1000);
	plain_close(p);
}

static void chunked_survives_damaged_packets(void **state)
{
	static const uint32_t sides[] = { 1, 18, 19, 60, 100 };
	struct plain *p = plain_open(2 * MIB, 5678);
	const uint64_t *counters = p->server.table->counters;
	uint8_t bytes[2048] = { 0 };

	(void)state;
	for (unsigned i = 0; i < 30000; i++) {
		uint32_t side = sides[below(5)], size;
		struct chunked_header h = { below(2), 0, matmul_chunks(side * side, 360), 0 };

		h.chunk_id = below(h.total_chunks);
		h.chunk_size = matmul_chunk_floats(side * side, 360, h.chunk_id);
		size = 16 + 4 * h.chunk_size;
		memcpy(bytes, &h, sizeof(h));
		damage(bytes, sizeof(h), &size);
		plain_packet(p, 1, bytes, size);
		if (i % 3000 == 2999)
			assert_expires_to_nothing(p);
	}
	assert_true(p->jobs > 0 && counters[COUNT_MALFORMED] > 1000);
	plain_close(p);
}

static bool parses(const char *file, size_t size)
{
	char *exact = malloc(size ? size : 1);
	float floats[24]; /* no element is less than a byte */
	struct npy npy;
	bool ok;

	assert_non_null(exact);
	memcpy(exact, file, size);
	ok = npy_parse(exact, size, &npy) == 0;
	if (ok) {
		assert_in_range((size_t)npy.rows * npy.columns, 1, 24);
		npy_convert(&npy, floats);
	}
	free(exact);
	return ok;
}

static void npy_survives_every_cut_and_changed_byte(void **state)
{
	char file[NPY_HEADER_BYTES + 24] = { 0 };

	(void)state;
	npy_header(2, 3, file);
	assert_true(parses(file, sizeof(file)));
	for (size_t size = 0; size < sizeof(file); size++)
		assert_false(parses(file, size));
	for (size_t at = 0; at < NPY_HEADER_BYTES; at++) {
		for (int i = 0; i < 256; i++) {
			file[at]++;
			parses(file, sizeof(file));
		}
	}
}

static void stamps_wrap(void **state)
{
	struct flow f = { .sent = UINT32_MAX - 5000, .up = { 65536, 65536, 0 } };

	(void)state;
	f.acked = f.sent;
	for (int i = 0; i < 3; i++) {
		uint64_t first = flow_send(&f, 40000, true, 1),
			 second = flow_send(&f, 40000, true, 1);

		assert_false(flow_may_send(&f));
		flow_ack(&f, flow_widen(&f, (uint32_t)first), 2);
		assert_true(flow_may_send(&f));
		flow_ack(&f, flow_widen(&f, (uint32_t)second), 2);
		flow_ack(&f, flow_widen(&f, (uint32_t)first), 2);
		assert_int_equal(f.acked, second);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(siphash_matches_openssl),
		cmocka_unit_test(a_token_lasts_69_to_137_seconds),
		cmocka_unit_test(the_heap_joins_its_gaps),
		cmocka_unit_test(a_full_table_is_busy_until_requests_expire),
		cmocka_unit_test(native_survives_damaged_packets),
		cmocka_unit_test(chunked_survives_damaged_packets),
		cmocka_unit_test(npy_survives_every_cut_and_changed_byte),
		cmocka_unit_test(stamps_wrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
