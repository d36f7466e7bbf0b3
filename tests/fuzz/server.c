#include "server.h"

#define BUDGET (512 * KiB)

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);

static struct plain *plain;
static uint64_t salt, spent;

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
	uint64_t now = plain ? plain->now : 0;

	(void)clock;
	*ret = (struct timespec){ (time_t)(now / GPUDX_SECOND), (long)(now % GPUDX_SECOND) };
	return 0;
}

struct plain *server_begin(uint16_t reply_port)
{
	/* Its 128 MiB of buffers take too long to allocate for each input. */
	if (!plain)
		plain = plain_open(SERVER_HEAP, reply_port);
	memset(plain->server.table, 0, sizeof(struct table));
	memset(plain->server.mailbox, 0, sizeof(struct mailbox));
	plain->jobs = spent = 0;
	plain->now = 1000 * GPUDX_SECOND;
	salt++;
	return plain;
}

bool server_tired(void)
{
	return spent > BUDGET;
}

float server_float(uint64_t stream, uint32_t position)
{
	uint64_t hash =
		((stream + (salt << 32)) * 0x9e3779b97f4a7c15 + position) * 0xff51afd7ed558ccd;

	return (float)(hash >> 61) - 3;
}

void server_packet(uint16_t port, const void *header, size_t header_size, size_t size,
		   uint64_t stream, uint32_t position)
{
	static float packet[(UINT16_MAX + 1) / sizeof(float)];
	const uint64_t *counters = plain->server.table->counters;
	uint64_t packets = counters[COUNT_PACKETS], malformed = counters[COUNT_MALFORMED];

	memcpy(packet, header, header_size);
	for (size_t i = header_size / sizeof(float); i < size / sizeof(float); i++)
		packet[i] = server_float(stream, position++);
	plain_packet(plain, port, packet, size);
	spent += 256 + size + plain->reply_bytes;

	REQUIRE(counters[COUNT_PACKETS] == packets + 1 && plain->server.table->lock == 0);
	REQUIRE(counters[COUNT_MALFORMED] == malformed || plain->replies == 0);
}

static bool holds_extent(const struct table *table, const struct request *r)
{
	uint64_t floats = (uint64_t)r->plan.inputs + r->plan.outputs;

	for (uint32_t i = 0; i < table->extents; i++)
		if (table->heap[i].start == r->offset)
			return table->heap[i].end - r->offset >= 4 * floats + r->plan.chunks / 8;
	return false;
}

static void check_table(const struct table *table)
{
	uint32_t open = 0, receiving = 0, extents = 0;
	uint64_t end = HEAP_START;

	for (const struct request *r = table->requests; r < table->requests + TABLE_SIZE; r++) {
		if (!r->word)
			continue;
		REQUIRE(!(r->word & (WORD_PINS | WORD_CHANGING)));
		REQUIRE(r->missing <= r->plan.chunks && !r->missing == !!(r->word & WORD_COMPLETE));
		REQUIRE(!(r->word & WORD_HEAP) || (r->word & WORD_OPEN && holds_extent(table, r)));
		open += !!(r->word & WORD_OPEN);
		receiving += (r->word & (WORD_OPEN | WORD_COMPLETE)) == WORD_OPEN;
		extents += !!(r->word & WORD_HEAP);
	}
	REQUIRE(table->open == open && table->receiving == receiving && table->extents == extents);
	for (uint32_t i = 0; i < extents; end = table->heap[i++].end)
		REQUIRE(table->heap[i].start >= end);
	REQUIRE(end <= HEAP_START + SERVER_HEAP);
}

void server_tick(uint64_t ns)
{
	plain->now += ns;
	plain_tick(plain);
	check_table(plain->server.table);
	spent += 16 * KiB;
}

void server_end(void)
{
	/* A chunked reply leaves a packet a tick. */
	for (unsigned ticks = 0; ticks == 0 || plain->server.table->open; ticks++) {
		REQUIRE(ticks <= SERVER_HEAP / (3 * sizeof(float) * CHUNKED_FLOATS));
		server_tick(plain->server.expiry_ns + 1);
	}
}
