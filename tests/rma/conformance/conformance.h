/* What the parts of the conformance suite share. main.c says how to run it. */
#pragma once

#include <inttypes.h>

#include <gpudx/rma.h>

#include "tests/harness/check.h"
#include "tests/harness/pattern.h"
#include "tests/rma/conformance/kernels.h"

enum side {
	NEAR,
	FAR,
};

extern struct settings {
	const char *sockets[2], *devices[2];
	enum gpudx_memory queues, regions;
	bool has_host_signals, has_fewer_rights, counts_stalls;
	unsigned percent, rounds;
	uint64_t patience_ns;
	const char *cut, *mend;
	char **argv;
} settings;

/* That share of a count which --percent asks for, and at least 1. */
uint32_t scaled(uint32_t count);

/* gpu.c: whichever libcuda.so.1 the loader finds. A failure of CUDA's ends the program. */

struct cuda_stream;

/* Once in each thread that is to use the GPU. */
void gpu_start(void);
void gpu_end(void);
struct cuda_stream *stream_create(void);
void stream_wait(struct cuda_stream *stream);
void stream_destroy(struct cuda_stream *stream);
void stream_upload(struct cuda_stream *stream, void *to, const void *from, size_t size);
void stream_download(struct cuda_stream *stream, void *to, const void *from, size_t size);
void stream_launch(struct cuda_stream *stream, const char *kernel, unsigned blocks,
		   unsigned threads, const void *args);
void stream_capture(struct cuda_stream *stream);
/* Ends the capture, runs its graph that many times, and waits. */
void stream_replay(struct cuda_stream *stream, unsigned times);
void *address_for_kernels(void *host);

#define MOST_STEPS 4096

/* Memory that the CPU and kernels both reach. */
extern struct board {
	struct step steps[MOST_STEPS];
	struct outcome outcomes[MOST_ROLES];
	struct vigil vigil;
} * board;

/* ends.c: tenants with a queue each, which last until the test ends. */

#define DATA_BYTES (4 * MiB - 3)
#define WORDS 64
#define CHANNELS 4

struct area {
	struct gpudx_region *region;
	gpudx_place place;
	size_t size;
	uint8_t *expected; /* what it should hold once all that was planned has happened */
};

struct end {
	enum side side;
	enum gpudx_memory memory;
	struct gpudx_tenant *tenant;
	struct gpudx_queue *q;
	struct gpudx_rma_descriptor descriptor;
	struct cuda_stream *stream;
	struct area data;  /* starts out random */
	struct area words; /* for signals, in the queue's kind of memory; starts out zero */
	size_t cursor;     /* of destinations in `data` */
};

/* How one end reaches another. */
struct link {
	struct end *self, *other;
	uint32_t peer;
	gpudx_place data, words; /* imports */
	gpudx_place data_export; /* of self's data */
};

struct pair {
	struct link out, back;
};

struct shape {
	uint32_t slots, peer_timeout_ms;
	bool is_plain; /* a host queue, whatever the settings say */
	bool has_host_data;
};

struct end *open_end(enum side side, struct shape shape);
int close_ends(void **state);

struct rights {
	uint32_t data, words;
};

struct rights usual_rights(void);
struct pair join_with(struct end *a, struct end *b, struct rights rights);
struct pair join(struct end *a, struct end *b);
struct pair open_pair(struct shape shape);

/* Parts two ends that a fault may have cut off from each other, and joins them again. */
void rejoin(struct pair *pair);

/* Any thread may use these two. */
void area_write(const struct end *e, const struct area *a, size_t at, const void *from,
		size_t size);
void area_read(const struct end *e, const struct area *a, size_t at, void *to, size_t size);

/* Compares every byte of both areas with what is expected. */
void assert_contents(const struct end *e);

uint32_t random_below(uint32_t limit);

/* script.c: steps are planned, and then run by the current poster. */

enum poster {
	BY_HOST,
	BY_STREAM,
	BY_GRAPH,
	BY_THREAD,
	BY_WARP,
	BY_BLOCK,
	BY_CROWD, /* many threads, each with steps of its own, in no order */
};

extern enum poster poster;

/* Sets `poster` to each, from `first` on, that follows a script in order on this kind of queue. */
#define for_each_poster_from(first)                                                                \
	for (poster = settings.queues == GPUDX_MEMORY_HOST ? BY_HOST : (first); poster < BY_CROWD; \
	     poster = poster == BY_HOST ? BY_CROWD : poster + 1)
#define for_each_poster() for_each_poster_from(BY_STREAM)

const char *poster_name(void);
/* Runs the poster's kernel of that name to its end. */
void poster_launch(const struct end *e, const char *kernel, unsigned blocks, const void *args);
bool is_in_stream_order(void);

/* Further steps have this, and the suite's patience unless it has a timeout. */
extern struct gpudx_how how;

struct step *plan_step(struct step step);
#define plan(...) plan_step((struct step){ .call = __VA_ARGS__ })

/*
 * These keep `expected` up to date. Sources are the first half of the data, which never changes.
 * Destinations follow one another through the second half, with guard bytes between them.
 */
struct step *plan_transfer(const struct link *l, enum call call, size_t size, unsigned to_alignment,
			   unsigned from_alignment);
void plan_signal(const struct link *l, struct step *put, unsigned word, uint64_t addend);
void plan_add(const struct link *l, unsigned word, uint64_t addend);
/* Waits for all that has been planned for the word. */
void plan_wait(const struct end *e, unsigned word);

/* Whether a transfer fits in the script, and clear of others that may be in flight. */
bool has_room(const struct link *l, size_t size);

/* Runs the script and starts a new one. Returns the first status that is not 0. */
int run(struct end *e);
/* The same, but a graph is launched, or the script run, that many times. */
int run_times(struct end *e, unsigned times);
void forget_script(void);

#define assert_run(e, status) assert_status(e, run(e), status, __FILE__, __LINE__)
void assert_status(struct end *e, int status, int expected, const char *file, int line);

/* Flushes every channel, runs the script, and checks both ends. */
void settle(const struct link *l);

/* A few operations of each kind must work. */
void exercise(const struct link *l);

/* child.c: a far end in a process of its own. It acts once its word 0 has reached 1. */

enum deed {
	DIE,
	DIE_SENDING,
	FREE_DATA,
	CUT_LINK,
	KEEP_VIGIL, /* from the start until then, and reports the stalls */
};

struct link start_child(struct end *e, enum deed deed);
/* Returns its report, if it lives to make one. */
uint32_t end_child(void);
void kill_child(void);
int child_main(enum deed deed);

void vigil_start(struct cuda_stream *stream);
uint32_t vigil_end(struct cuda_stream *stream);

/* The tests. */

#define CASE(name) void name(void **state __attribute__((unused)))

/* clang-format off */
#define EVERY_DRIVER(X) \
	X(sizes_and_alignments) X(large_transfers) X(neighbours_and_edges) X(addends) \
	X(deferred_operations) X(waits_that_give_up) X(completions) X(full_completion_ring) \
	X(repeated_scripts) X(crowds_on_small_rings) X(mixed_rights) X(its_own_peer) \
	X(rounds_in_step) X(rounds_in_a_window) X(rounds_from_several_senders) \
	X(one_word_of_several_senders) \
	X(bad_arguments) X(bad_places) X(missing_rights) X(signal_at_another_peer) \
	X(fault_in_a_crowd) X(completions_after_a_fault) X(revoked_export) X(disconnected_peer) \
	X(polite_close) X(stopped_queue) \
	X(peer_killed_while_receiving) X(peer_killed_while_sending) X(region_freed_in_transfer)
#define ON_REQUEST(X) X(link_cut_in_transfer) X(small_puts_stall_no_kernel)
/* clang-format on */

#define DECLARE(name) CASE(name);
EVERY_DRIVER(DECLARE)
ON_REQUEST(DECLARE)
