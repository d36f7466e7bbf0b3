#include "tests/rma/conformance/conformance.h"

/* Long enough that a loaded machine is not taken for a dead one. */
#define USUAL_PEER_TIMEOUT_MS 15000

static struct end ends[6];
static unsigned end_count;
static uint32_t draws;

uint32_t random_below(uint32_t limit)
{
	return scramble(++draws) % limit;
}

void area_write(const struct end *e, const struct area *a, size_t at, const void *from, size_t size)
{
	char *to = (char *)gpudx_region_data(a->region) + at;

	if (gpudx_region_memory(a->region) == GPUDX_MEMORY_GPU)
		stream_upload(e->stream, to, from, size);
	else
		memcpy(to, from, size);
}

void area_read(const struct end *e, const struct area *a, size_t at, void *to, size_t size)
{
	const char *from = (char *)gpudx_region_data(a->region) + at;

	if (gpudx_region_memory(a->region) == GPUDX_MEMORY_GPU)
		stream_download(e->stream, to, from, size);
	else
		memcpy(to, from, size);
}

static void make_area(struct end *e, struct area *a, enum gpudx_memory memory, size_t size)
{
	a->size = size;
	assert_non_null(a->expected = calloc(size + 8, 1));
	assert_ok(gpudx_region_create(e->tenant, memory, size, &a->region));
	assert_ok(gpudx_rma_attach(e->q, a->region, &a->place));
}

struct end *open_end(enum side side, struct shape shape)
{
	struct gpudx_rma_options options = {
		.size = sizeof(options),
		.memory = shape.is_plain ? GPUDX_MEMORY_HOST : settings.queues,
		.channels = CHANNELS,
		.slots = shape.slots,
		.peer_timeout_ns = (shape.peer_timeout_ms ?: USUAL_PEER_TIMEOUT_MS) * GPUDX_MS,
	};
	struct end *e = &ends[end_count];
	uint64_t noise = (uint64_t)scramble(++draws) << 1 | 1;
	char url[128];

	assert_in_range(++end_count, 1, ARRAY_SIZE(ends));
	*e = (struct end){ .side = side, .memory = options.memory, .stream = stream_create() };
	snprintf(url, sizeof(url), "rma://%s", settings.devices[side]);
	setenv("GPUDX_SOCKET", settings.sockets[side], 1);
	assert_ok(gpudx_connect(side == NEAR ? "near" : "far", &e->tenant));
	assert_ok(gpudx_rma_open(e->tenant, url, &options, &e->q));
	if (e->memory == GPUDX_MEMORY_GPU)
		assert_ok(gpudx_rma_get_descriptor(e->q, GPUDX_RMA_DESCRIPTOR_VERSION,
						   &e->descriptor));

	make_area(e, &e->words, settings.has_host_signals ? GPUDX_MEMORY_HOST : e->memory,
		  WORDS * sizeof(uint64_t));
	make_area(e, &e->data, shape.has_host_data ? GPUDX_MEMORY_HOST : settings.regions,
		  DATA_BYTES);
	for (size_t at = 0; at < DATA_BYTES; at += sizeof(noise)) {
		noise ^= noise << 7;
		noise ^= noise >> 9;
		memcpy(e->data.expected + at, &noise, sizeof(noise));
	}
	area_write(e, &e->data, 0, e->data.expected, DATA_BYTES);
	return e;
}

int close_ends(void **state)
{
	(void)state;
	kill_child();
	while (end_count) {
		struct end *e = &ends[--end_count];

		stream_destroy(e->stream);
		gpudx_disconnect(e->tenant);
		free(e->data.expected);
		free(e->words.expected);
	}
	forget_script();
	how = (struct gpudx_how){ 0 };
	draws = 0;
	return 0;
}

struct rights usual_rights(void)
{
	return settings.has_fewer_rights
		       ? (struct rights){ GPUDX_RMA_GET | GPUDX_RMA_PUT, GPUDX_RMA_ADD }
		       : (struct rights){ GPUDX_RMA_ALL, GPUDX_RMA_ALL };
}

static void share(struct link *owner, struct link *user, struct rights rights)
{
	const struct end *e = owner->self;
	struct gpudx_blob key;

	assert_ok(gpudx_rma_export(e->q, e->data.place, owner->peer, rights.data, &key,
				   &owner->data_export));
	assert_ok(gpudx_rma_import(user->self->q, user->peer, &key, &user->data));
	assert_ok(gpudx_rma_export(e->q, e->words.place, owner->peer, rights.words, &key, NULL));
	assert_ok(gpudx_rma_import(user->self->q, user->peer, &key, &user->words));
}

struct pair join_with(struct end *a, struct end *b, struct rights rights)
{
	struct pair p = { { .self = a, .other = b }, { .self = b, .other = a } };
	struct gpudx_blob of_a, of_b;

	assert_ok(gpudx_rma_offer(a->q, &p.out.peer, &of_a));
	if (a == b) {
		assert_ok(gpudx_rma_connect(a->q, p.out.peer, &of_a));
		share(&p.out, &p.out, rights);
		return p;
	}
	assert_ok(gpudx_rma_offer(b->q, &p.back.peer, &of_b));
	assert_ok(gpudx_rma_connect(a->q, p.out.peer, &of_b));
	assert_ok(gpudx_rma_connect(b->q, p.back.peer, &of_a));
	share(&p.out, &p.back, rights);
	share(&p.back, &p.out, rights);
	return p;
}

struct pair join(struct end *a, struct end *b)
{
	return join_with(a, b, usual_rights());
}

struct pair open_pair(struct shape shape)
{
	struct end *near = open_end(NEAR, shape);

	return join(near, open_end(FAR, shape));
}

void rejoin(struct pair *p)
{
	assert_ok(gpudx_rma_disconnect(p->out.self->q, p->out.peer));
	assert_ok(gpudx_rma_disconnect(p->back.self->q, p->back.peer));
	assert_ok(gpudx_rma_recover(p->out.self->q, NULL));
	assert_ok(gpudx_rma_recover(p->back.self->q, NULL));
	*p = join(p->out.self, p->back.self);
}

static void assert_area(const struct end *e, const struct area *a, const char *name)
{
	static uint8_t copy[DATA_BYTES];
	const uint8_t *found = copy;
	size_t first = 0, wrong = 0;

	if (gpudx_region_memory(a->region) == GPUDX_MEMORY_HOST)
		found = gpudx_region_data(a->region);
	else
		area_read(e, a, 0, copy, a->size);
	if (memcmp(found, a->expected, a->size) == 0)
		return;
	for (size_t at = a->size; at--;)
		if (found[at] != a->expected[at])
			first = at, wrong++;
	failf("posted by %s: the %s %s has %zu wrong bytes, from offset %zu: %#x, not %#x",
	      poster_name(), e->side == NEAR ? "near" : "far", name, wrong, first, found[first],
	      a->expected[first]);
}

void assert_contents(const struct end *e)
{
	assert_area(e, &e->data, "data");
	assert_area(e, &e->words, "words");
}
