#include <pthread.h>

#include "tests/rma/conformance/conformance.h"

#define HALF (DATA_BYTES / 2 / 16 * 16)
#define HOST_CROWD 4

enum poster poster;
struct gpudx_how how;

static uint32_t step_count;
static const struct step *failed_step;

const char *poster_name(void)
{
	static const char *const names[] = { "the host", "a stream", "a graph", "a thread",
					     "a warp",   "a block",  "a crowd" };

	return names[poster];
}

void poster_launch(const struct end *e, const char *kernel, unsigned blocks, const void *args)
{
	unsigned threads = poster == BY_THREAD ? 1 : poster == BY_WARP ? 32 : BLOCK_THREADS;
	char name[64];

	snprintf(name, sizeof(name), "conformance_%s_%s", kernel,
		 poster == BY_WARP    ? "warp"
		 : poster == BY_BLOCK ? "block"
				      : "thread");
	stream_launch(e->stream, name, blocks, threads, args);
	stream_wait(e->stream);
}

bool is_in_stream_order(void)
{
	return poster == BY_STREAM || poster == BY_GRAPH;
}

/* Planning */

struct step *plan_step(struct step step)
{
	assert_true(step_count < MOST_STEPS);
	step.how = how;
	step.how.timeout_ns = how.timeout_ns ?: settings.patience_ns;
	board->steps[step_count] = step;
	return &board->steps[step_count++];
}

void forget_script(void)
{
	step_count = 0;
}

bool has_room(const struct link *l, size_t size)
{
	return step_count + 16 < MOST_STEPS &&
	       MAX(l->self->cursor, l->other->cursor) + size + 32 < HALF;
}

struct step *plan_transfer(const struct link *l, enum call call, size_t size, unsigned to_alignment,
			   unsigned from_alignment)
{
	struct end *source = call == GET ? l->other : l->self;
	struct end *target = call == GET ? l->self : l->other;
	size_t from = random_below((uint32_t)(HALF - size) / 16) * 16UL + from_alignment;
	size_t to = HALF + round_up(target->cursor + 1, 16) + to_alignment;
	uint64_t value;

	assert_true(has_room(l, size));
	target->cursor = to + size - HALF;
	memcpy(target->data.expected + to, source->data.expected + from, size);
	memcpy(&value, source->data.expected + from, sizeof(value));
	return plan(call, .to = (call == GET ? target->data.place : l->data) + to,
		    .from = (call == GET ? l->data : source->data.place) + from, .size = size,
		    .value = le64toh(value));
}

static uint64_t *expected_word(const struct end *e, unsigned word)
{
	return (uint64_t *)e->words.expected + word;
}

void plan_signal(const struct link *l, struct step *put, unsigned word, uint64_t addend)
{
	put->call = put->call == PUT ? PUT_SIGNAL : put->call;
	put->word = l->words + word * sizeof(uint64_t);
	put->value = addend;
	*expected_word(l->other, word) += addend;
}

void plan_add(const struct link *l, unsigned word, uint64_t addend)
{
	plan_signal(l, plan(ADD), word, addend);
}

void plan_wait(const struct end *e, unsigned word)
{
	plan(WAIT, .word = e->words.place + word * sizeof(uint64_t),
	     .value = *expected_word(e, word));
}

/* Running */

static int call(const struct end *e, struct step *s)
{
	s->how.cuda_stream = e->stream;
	switch (s->call) {
	case PUT:
		return gpudx_put(e->q, s->to, s->from, s->size, &s->how);
	case PUT_VALUE:
		return gpudx_put_value(e->q, s->to, s->value, (unsigned)s->size, &s->how);
	case PUT_SIGNAL:
		return gpudx_put_signal(e->q, s->to, s->from, s->size, s->word, s->value, &s->how);
	case GET:
		return gpudx_get(e->q, s->to, s->from, s->size, &s->how);
	case ADD:
		return gpudx_add(e->q, s->word, s->value, &s->how);
	case FLUSH:
		return gpudx_rma_flush(e->q, &s->how);
	case WAIT:
		return gpudx_wait_signal(e->q, s->word, s->value, &s->how);
	case NOTIFY:
		return gpudx_notify(e->q, s->value, &s->how);
	default:
		return gpudx_next_completion(e->q, &s->completion, &s->how);
	}
}

struct share {
	const struct end *end;
	uint32_t first, stride;
	pthread_t thread;
};

static void *follow(void *argument)
{
	const struct share *share = argument;

	for (uint32_t i = share->first; i < step_count; i += share->stride)
		if ((board->steps[i].status = call(share->end, &board->steps[i])))
			break;
	return NULL;
}

static void run_on_host_threads(const struct end *e)
{
	struct share shares[HOST_CROWD];

	for (uint32_t i = 0; i < HOST_CROWD; i++) {
		shares[i] = (struct share){ .end = e, .first = i, .stride = HOST_CROWD };
		assert_int_equal(pthread_create(&shares[i].thread, NULL, follow, &shares[i]), 0);
	}
	for (uint32_t i = 0; i < HOST_CROWD; i++)
		pthread_join(shares[i].thread, NULL);
}

static int first_status(void)
{
	for (failed_step = board->steps; failed_step < board->steps + step_count; failed_step++)
		if (failed_step->status)
			return failed_step->status;
	failed_step = NULL;
	return 0;
}

static int run_once(struct end *e, unsigned replays)
{
	struct script_args args = { e->descriptor, step_count, board->steps };
	struct share all = { .end = e, .stride = 1 };
	/* Completions are taken at once, so they have no place in a graph. */
	bool takes = step_count && board->steps[0].call == TAKE;

	if (e->memory == GPUDX_MEMORY_HOST && poster == BY_CROWD) {
		run_on_host_threads(e);
	} else if (e->memory == GPUDX_MEMORY_HOST || (is_in_stream_order() && takes)) {
		follow(&all);
	} else if (is_in_stream_order()) {
		if (poster == BY_GRAPH)
			stream_capture(e->stream);
		follow(&all);
		if (poster == BY_GRAPH)
			stream_replay(e->stream, replays);
		stream_wait(e->stream);
		return first_status() ?: gpudx_rma_status(e->q);
	} else {
		poster_launch(e, "script", poster == BY_CROWD ? CROWD_BLOCKS : 1, &args);
	}
	return first_status();
}

int run_times(struct end *e, unsigned times)
{
	unsigned replays = poster == BY_GRAPH && e->memory == GPUDX_MEMORY_GPU ? times : 1;
	int status = 0;

	for (unsigned i = 0; i < times && status == 0; i += replays)
		status = run_once(e, replays);
	forget_script();
	return status;
}

int run(struct end *e)
{
	return run_times(e, 1);
}

void assert_status(struct end *e, int status, int expected, const char *file, int line)
{
	static const char *const calls[] = { "put",         "put_value", "put_signal",
					     "get",         "add",       "flush",
					     "wait_signal", "notify",    "next_completion" };

	if (status == expected)
		return;
	print_error("posted by %s at the %s end: %s, not %s\n", poster_name(),
		    e->side == NEAR ? "near" : "far", status ? strerrorname_np(-status) : "success",
		    expected ? strerrorname_np(-expected) : "success");
	if (status && failed_step)
		print_error("in step %td, a %s of %" PRIu64 " bytes\n", failed_step - board->steps,
			    calls[failed_step->call], failed_step->size);
	if (gpudx_rma_status(e->q) < 0)
		print_error("the queue says: %s\n", gpudx_last_error());
	_fail(file, line);
}

void settle(const struct link *l)
{
	struct gpudx_how saved = how;

	how.flags = 0;
	for (how.channel = 0; how.channel < CHANNELS; how.channel++)
		plan(FLUSH);
	how = saved;
	assert_run(l->self, 0);
	assert_contents(l->self);
	assert_contents(l->other);
	l->self->cursor = l->other->cursor = 0;
}

void exercise(const struct link *l)
{
	plan_transfer(l, PUT, 70000, 1, 2);
	plan_transfer(l, GET, 3000, 3, 0);
	plan_transfer(l, PUT_VALUE, 4, 4, 0);
	plan_signal(l, plan_transfer(l, PUT, 100, 0, 0), 1, 5);
	settle(l);
}
