/* Any bytes as a file: packets stay in bounds, and how the reads are cut changes nothing. */
#include "client/file/reader.h"
#include "fuzz.h"

struct run {
	struct reader reader;
	struct input in;
	size_t step; /* the most that one read gives */
	uint64_t packets, bytes, hash;
};

static ssize_t read_input(struct reader *reader, void *to, size_t room)
{
	struct run *run = CONTAINER_OF(reader, struct run, reader);
	size_t size = MIN(MIN(room, run->step), run->in.left);

	take_bytes(&run->in, to, size);
	return (ssize_t)size;
}

static int deliver(struct reader *reader, const void *data, uint32_t size,
		   const struct gpudx_ring_meta *meta)
{
	struct run *run = CONTAINER_OF(reader, struct run, reader);

	REQUIRE(size <= reader->max_packet && meta->peer.port <= UINT16_MAX);
	run->packets++;
	run->bytes += size;
	for (uint32_t i = 0; i < size; i++)
		run->hash = run->hash * 31 + ((const uint8_t *)data)[i];
	return 0;
}

static void read_all(struct run *run, const uint8_t *data, size_t size, size_t step)
{
	struct reader *r = &run->reader;
	struct gpudx_flow flows[GPUDX_MAX_FLOWS];
	int result;

	*run = (struct run){ { .read = read_input, .deliver = deliver, .max_packet = 64 * KiB },
			     { data, size },
			     .step = step };
	REQUIRE(flows_init(&r->flows, size % 4 ? NULL : "5000,ecpri", &r->ending) == 0);
	result = reader_begin(r);
	if (result == 0)
		result = reader_run(r);
	REQUIRE(result == -r->ending.code);
	REQUIRE(result == -ENODATA || result == -EBADMSG || result == -ENOMSG ||
		result == -EMSGSIZE);
	require_sentence(r->ending.message);
	REQUIRE(run->bytes <= size && (result != -ENODATA || run->in.left == 0));
	for (int i = flows_list(&r->flows, flows, GPUDX_MAX_FLOWS) - 1; i > 0; i--)
		REQUIRE(flows[i].packets <= flows[i - 1].packets);
	reader_free(r);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct run whole, pieces;

	read_all(&whole, data, size, SIZE_MAX);
	read_all(&pieces, data, size, 1 + size % 61);
	REQUIRE(whole.packets == pieces.packets && whole.hash == pieces.hash);
	REQUIRE(strcmp(whole.reader.ending.message, pieces.reader.ending.message) == 0);
	return 0;
}
