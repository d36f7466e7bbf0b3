/*
 * Usage: fpga-engine OPTIONS RELEASE
 *
 * The kernel module's engine, unchanged, on a board. A buffer is checked, or spoilt, at the moment
 * when the engine calls it done, so one that is reported early shows.
 */
#include <stdlib.h>

#include "kernel/engine.h"
#include "tests/fpga/model/rig.h"

#define SEGMENTS 8
#define SEGMENT_BYTES 4096
#define SLOTS 6
#define STRIDE 5056 /* so buffers straddle segments, and start off the grid of requests */
#define RUN_NS 100000
#define MOST_STEPS 200000

/* One direction of a channel. Its region lies on the bus in pieces, backward, with gaps. */
struct flow {
	struct engine engine;
	struct engine_segment segments[SEGMENTS];
	unsigned channel;
	enum board_direction direction;
	uint32_t lengths[SLOTS];
	uint64_t pushed, done;
	uint64_t word; /* the next to send, or to expect */
};

static const char *options;
static uint32_t release;

static struct rig *rig;
static struct core core;
static uint64_t clock_ns;
static bool skips_a_pause;

static uint32_t read_register(struct core *unused __attribute__((unused)), __u32 offset)
{
	return board_read32(rig->board, offset);
}

static void write_register(struct core *unused __attribute__((unused)), __u32 offset, __u32 value)
{
	board_write32(rig->board, offset, value);
}

static void let_run(struct core *unused __attribute__((unused)), __u32 microseconds)
{
	while (!skips_a_pause && microseconds-- && board_run(rig->board))
		;
	skips_a_pause = false;
}

static __u64 now_ns(struct core *unused __attribute__((unused)))
{
	return clock_ns;
}

static void configure(void)
{
	static const struct core_ops ops = { read_register, write_register, let_run, now_ns };
	struct gpudx_litepcie_map map = {
		.address_bits = rig->facts->address_bits,
		.release = release,
		.scratch = (uint32_t)board_lookup(rig->board, "ctrl_scratch"),
		.interrupts = GPUDX_LITEPCIE_MSI + rig->facts->interrupts,
		.msi = (uint32_t)rig_msi(rig, "enable"),
		.channels = rig->facts->channels,
	};
	const char *why = "";

	for (unsigned i = 0; i < map.channels; i++)
		map.channel[i] = (struct gpudx_litepcie_channel){
			.engine = { rig_engine(rig, i, BOARD_WRITER),
				    rig_engine(rig, i, BOARD_READER) },
			.interrupt = { 2 * i + 1, 2 * i },
			.loopback = (uint32_t)rig_part(rig, i, "loopback_enable"),
			.synchronizer = (uint32_t)rig_part(rig, i, "synchronizer_bypass"),
			.status = (uint32_t)rig_part(rig, i, "status_control"),
		};
	core = (struct core){ .ops = &ops, .bar_bytes = BOARD_BAR_BYTES };
	if (core_configure(&core, &map, &why))
		failf("cannot configure: %s", why);
}

static void begin(const char *more)
{
	rig = rig_new(NULL, "%s,seed=7,%s", options, more);
	rig_open_up(rig);
	configure();
}

static int end(void **state __attribute__((unused)))
{
	assert_string_equal(rig->breach, "");
	rig_free(rig);
	return 0;
}

static void lay_out(struct flow *flow, unsigned channel, enum board_direction direction)
{
	uint64_t area = (uint64_t)(2 * channel + direction) * 2 * SEGMENTS * SEGMENT_BYTES;

	*flow = (struct flow){ .channel = channel, .direction = direction };
	for (uint64_t i = 0; i < SEGMENTS; i++)
		flow->segments[i] = (struct engine_segment){
			.offset = i * SEGMENT_BYTES,
			.bus = rig->bus + area + (SEGMENTS - 1 - i) * 2 * SEGMENT_BYTES,
			.bytes = SEGMENT_BYTES,
		};
}

static void launch(struct flow *flow, uint32_t flags)
{
	struct gpudx_litepcie_start how = {
		.channel = flow->channel,
		.direction = flow->direction,
		.flags = flags,
		.buffer_bytes = STRIDE,
		.stride = STRIDE,
		.buffers = SLOTS,
	};
	const char *why = "";

	if (engine_start(&flow->engine, &core, flow->segments, SEGMENTS, &how, &why))
		failf("cannot start: %s", why);
}

static void start(struct flow *flow, unsigned channel, enum board_direction direction,
		  uint32_t flags)
{
	lay_out(flow, channel, direction);
	launch(flow, flags);
}

static uint64_t locate(const struct flow *flow, uint64_t buffer, uint64_t at)
{
	uint64_t offset = buffer % SLOTS * STRIDE + at;

	return flow->segments[offset / SEGMENT_BYTES].bus - rig->bus + offset % SEGMENT_BYTES;
}

static void fill(struct flow *flow, uint64_t buffer, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes; at += 8)
		rig_fill(rig, locate(flow, buffer, at), 8, flow->channel, flow->word++);
}

static void check(struct flow *flow, uint64_t buffer, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes; at += 8)
		rig_expect(rig, locate(flow, buffer, at), 8, flow->channel, flow->word++);
}

static void spoil(struct flow *flow, uint64_t buffer, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes; at += 8)
		rig->memory[locate(flow, buffer, at) / 8] = RIG_UNTOUCHED;
}

static struct gpudx_litepcie_step step(struct flow *flow,
				       const struct gpudx_litepcie_buffer *buffer)
{
	struct gpudx_litepcie_step result = { .count = buffer != NULL };

	assert_int_equal(engine_step(&flow->engine, buffer, &result), 0);
	return result;
}

/* Program mode: collects what is done, and offers one more buffer. */
static void serve(struct flow *flow)
{
	uint32_t bytes = 8 + (uint32_t)(rig_hash(flow->pushed, flow->direction) % (STRIDE / 8)) * 8;
	struct gpudx_litepcie_buffer buffer = { flow->pushed % SLOTS * STRIDE, bytes, 0 };
	bool has_slot = flow->pushed - flow->done < SLOTS;

	if (has_slot) {
		flow->lengths[flow->pushed % SLOTS] = bytes;
		if (flow->direction == BOARD_READER)
			fill(flow, flow->pushed, bytes);
	}

	struct gpudx_litepcie_step result = step(flow, has_slot ? &buffer : NULL);

	assert_int_equal(result.taken, has_slot);
	flow->pushed += has_slot;
	assert_in_range(result.done, flow->done, flow->pushed);
	for (; flow->done < result.done; flow->done++) {
		if (flow->direction == BOARD_WRITER)
			check(flow, flow->done, flow->lengths[flow->done % SLOTS]);
		spoil(flow, flow->done, flow->lengths[flow->done % SLOTS]);
	}
}

static void serve_all(struct flow *flows, unsigned count, uint64_t buffers)
{
	for (unsigned steps = 0, finished = 0; finished < count; steps++) {
		assert_true(steps < MOST_STEPS);
		board_run(rig->board);
		clock_ns += RUN_NS;
		finished = 0;
		for (unsigned i = 0; i < count; i++) {
			serve(&flows[i]);
			finished += flows[i].done >= buffers;
		}
	}
}

static void stop(struct flow *flow)
{
	assert_int_equal(engine_stop(&flow->engine), 0);
}

static void assert_silence(void)
{
	uint64_t moved = rig->written_bytes + rig->read_bytes;

	rig_settle(rig);
	assert_int_equal(rig->written_bytes + rig->read_bytes, moved);
}

static void assert_sunk(unsigned channel, uint64_t least)
{
	assert_true(rig_stream(rig, channel, BOARD_READER).bytes >= least);
	assert_int_equal(rig_stream(rig, channel, BOARD_READER).wrong_words, 0);
}

TEST(program_mode_is_lossless_through_the_wrap_and_a_stop_in_mid_stream)
{
	static struct flow flows[2 * BOARD_MAX_CHANNELS];

	begin("first_status=0xffffffe0");

	unsigned count = 2 * rig->facts->channels;

	for (unsigned life = 0; life < 2; life++) {
		for (unsigned i = 0; i < count; i++)
			start(&flows[i], i / 2, i % 2, 0);
		serve_all(flows, count, 40);
		for (unsigned i = 0; i < count; i++)
			stop(&flows[i]);
		assert_silence();
		for (unsigned i = 0; i < rig->facts->channels; i++)
			assert_sunk(i, 50000);
	}
}

/* As if its sink had stalled for all of the time that it is given, and then went on. */
TEST(a_reader_stops_with_all_its_reads_pending)
{
	static struct flow flow;

	begin("");
	for (unsigned runs = 0; runs < 4; runs++) {
		struct gpudx_litepcie_buffer buffer = { .bytes = 32768 };
		struct engine_segment region = { .bus = rig->bus, .bytes = buffer.bytes };
		struct gpudx_litepcie_start how = { .direction = GPUDX_LITEPCIE_READER,
						    .buffer_bytes = buffer.bytes };
		const char *why = "";

		assert_int_equal(engine_start(&flow.engine, &core, &region, 1, &how, &why), 0);
		step(&flow, &buffer);
		for (unsigned i = 0; i < runs; i++)
			board_run(rig->board);
		skips_a_pause = true;
		stop(&flow);
		assert_silence();
	}
}

TEST(loopback_returns_every_byte)
{
	static struct flow flows[2];

	begin("held");
	if (rig_part(rig, 0, "loopback_enable") < 0)
		return;
	for (unsigned way = 0; way < 2; way++)
		start(&flows[way], 0, way, GPUDX_LITEPCIE_LOOPBACK);
	serve_all(flows, 2, 30);
	stop(&flows[BOARD_READER]);
	stop(&flows[BOARD_WRITER]);
	assert_silence();
}

/* Lets the user logic get that far, and returns the progress once it is sure to be known. */
static struct gpudx_litepcie_step loop_to(struct flow *flow, uint64_t bytes)
{
	board_allow(rig->board, flow->channel, flow->direction, bytes);
	rig_settle(rig);
	return step(flow, NULL);
}

/* To the engine, a status that starts near its wrap is a board that has run that many laps. */
TEST(a_looping_writer_is_counted_exactly_through_the_wrap_and_overruns)
{
	static struct flow flow;
	const uint64_t before = 0xfffdull * SLOTS;
	uint64_t written = 0;

	begin("held,first_status=0xfffd0000");
	start(&flow, 0, BOARD_WRITER, GPUDX_LITEPCIE_LOOP);
	for (unsigned i = 0; i < 16; i++) {
		written += 1 + rig_hash(i, 0) % (i % 4 == 3 ? 2 * SLOTS : 2);

		/* An early writer's buffer is known to be whole only once the next has begun. */
		struct gpudx_litepcie_step result = loop_to(&flow, written * STRIDE + STRIDE - 8);

		assert_int_equal(result.done, before + written);
		assert_in_range(result.begun, result.done + 1, result.done + 2);
		flow.word = (written - 1) * STRIDE / 8;
		check(&flow, written - 1, STRIDE);
	}
	assert_true(written > 4ull * SLOTS);
	stop(&flow);
}

TEST(a_looping_reader_may_be_refilled_behind_what_is_done)
{
	static struct flow flow;
	const uint64_t before = 0xfffdull * SLOTS;
	uint64_t filled = 0;

	begin("held,first_status=0xfffd0000");
	lay_out(&flow, 0, BOARD_READER);
	for (; filled < SLOTS; filled++)
		fill(&flow, filled, STRIDE);
	launch(&flow, GPUDX_LITEPCIE_LOOP);
	for (uint64_t sunk = 0; sunk < 30ull * STRIDE; sunk += 2048) {
		loop_to(&flow, sunk);
		clock_ns += GPUDX_SECOND;

		struct gpudx_litepcie_step result = step(&flow, NULL);

		assert_true((result.begun - before) * STRIDE >= rig->read_bytes);
		assert_true((result.done - before) * STRIDE <= rig->read_bytes);
		for (; filled < result.done - before + SLOTS; filled++)
			fill(&flow, filled, STRIDE);
	}
	assert_sunk(0, 29ull * STRIDE);
	stop(&flow);
	assert_silence();
}

TEST(an_armed_engine_is_woken_once)
{
	static struct flow flow;

	begin("held");

	unsigned channel = rig->facts->channels - 1, source = 2 * channel + 1;
	bool is_shared = rig->facts->interrupts == BOARD_MSI;

	start(&flow, channel, BOARD_WRITER, 0);
	serve(&flow);
	serve(&flow);
	engine_arm(&flow.engine);
	rig_settle(rig);
	assert_int_equal(rig->vectors, 0);

	loop_to(&flow, flow.lengths[0]);
	assert_int_equal(atomic_exchange(&rig->vectors, 0), is_shared ? 1 : 1u << source);
	assert_int_equal(core_interrupt(&core, is_shared ? 0 : source, is_shared ? 1 : 32),
			 1u << source);
	loop_to(&flow, BOARD_ENDLESS);
	assert_int_equal(rig->vectors, 0);
	stop(&flow);
}

TEST(configuring_stops_what_a_dead_driver_left_running)
{
	static struct flow flows[2];

	begin("");
	for (unsigned way = 0; way < 2; way++)
		start(&flows[way], 0, way, GPUDX_LITEPCIE_LOOP);
	while (rig->written_bytes < STRIDE || rig->read_bytes < STRIDE)
		board_run(rig->board);
	configure();
	assert_silence();

	uint64_t wrong = rig_stream(rig, 0, BOARD_READER).wrong_words;

	for (unsigned way = 0; way < 2; way++)
		start(&flows[way], 0, way, 0);
	serve_all(flows, 2, 10);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).wrong_words, wrong);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(
			program_mode_is_lossless_through_the_wrap_and_a_stop_in_mid_stream, end),
		cmocka_unit_test_teardown(a_reader_stops_with_all_its_reads_pending, end),
		cmocka_unit_test_teardown(loopback_returns_every_byte, end),
		cmocka_unit_test_teardown(
			a_looping_writer_is_counted_exactly_through_the_wrap_and_overruns, end),
		cmocka_unit_test_teardown(a_looping_reader_may_be_refilled_behind_what_is_done,
					  end),
		cmocka_unit_test_teardown(an_armed_engine_is_woken_once, end),
		cmocka_unit_test_teardown(configuring_stops_what_a_dead_driver_left_running, end),
	};

	if (argc != 3) {
		fprintf(stderr, "usage: fpga-engine OPTIONS RELEASE\n");
		return 2;
	}
	options = argv[1];
	release = (uint32_t)strtoul(argv[2], NULL, 10);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
