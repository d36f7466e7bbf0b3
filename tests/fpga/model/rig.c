#include "tests/fpga/model/rig.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_RUNS 1000000

uint64_t rig_hash(uint64_t a, uint64_t b)
{
	uint64_t z = (a + 1) * 0x9e3779b97f4a7c15 ^ b;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static char *reach(struct rig *rig, uint64_t address, size_t length)
{
	if (address < rig->bus || address - rig->bus + length > RIG_BYTES) {
		fprintf(stderr, "DMA of %zu bytes at %#" PRIx64 " is astray\n", length, address);
		abort();
	}
	return (char *)rig->memory + (address - rig->bus);
}

static void on_interrupt(void *context, unsigned vector)
{
	struct rig *rig = context;

	rig->vectors |= 1u << vector;
}

static void on_write(void *context, uint64_t address, const void *data, size_t length)
{
	struct rig *rig = context;

	if (address == MSIX_ADDRESS && length == 4) {
		on_interrupt(rig, *(const uint8_t *)data);
		return;
	}
	memcpy(reach(rig, address, length), data, length);
	rig->packets++;
	rig->written_bytes += length;
	rig->write_digest += rig_hash(address, length);
}

static void on_read(void *context, uint64_t address, void *data, size_t length)
{
	struct rig *rig = context;
	uint64_t digest = 0;

	memcpy(data, reach(rig, address, length), length);
	/* By the dword, since a host may answer in parts. */
	for (size_t at = 0; at < length; at += 4)
		digest += rig_hash(address + at, 0);
	rig->read_bytes += length;
	rig->read_digest += digest;
}

static void on_breach(void *context, const char *sentence)
{
	struct rig *rig = context;

	if (!rig->breaches++)
		snprintf(rig->breach, sizeof(rig->breach), "%s", sentence);
}

struct rig *rig_new(void (*sink)(void *rig, unsigned channel, uint64_t position, const void *data,
				 size_t length),
		    const char *format, ...)
{
	struct rig *rig = calloc(1, sizeof(*rig));
	struct board_options options = { 0 };
	struct board_host host = { rig, on_write, on_read, on_interrupt, NULL, sink, on_breach };
	va_list arguments;

	assert_non_null(rig);
	va_start(arguments, format);
	assert_errno_ok(vasprintf(&rig->options, format, arguments));
	va_end(arguments);
	board_parse(&options, rig->options);
	rig->memory = malloc(RIG_BYTES);
	assert_non_null(rig->memory);
	memset(rig->memory, (uint8_t)RIG_UNTOUCHED, RIG_BYTES);
	rig->board = board_new(&options, &host);
	rig->facts = board_facts(rig->board);
	rig->bus = rig->facts->address_bits == 64 ? 0x7c0000000 : 0xc0000000;

	bool is_renamed = board_lookup(rig->board, "stream0") >= 0;

	rig->dma = is_renamed ? "stream" : "pcie_dma";
	rig->msi = is_renamed ? "events" : "pcie_msi";
	return rig;
}

void rig_free(struct rig *rig)
{
	board_free(rig->board);
	free(rig->memory);
	free(rig->options);
	free(rig);
}

void rig_settle(struct rig *rig)
{
	for (unsigned runs = 0; board_run(rig->board); runs++)
		if (runs == MOST_RUNS)
			failf("the board never settles");
}

int64_t rig_part(const struct rig *rig, unsigned channel, const char *name)
{
	return board_lookup(rig->board, "%s%u_%s", rig->dma, channel, name);
}

int64_t rig_msi(const struct rig *rig, const char *name)
{
	return board_lookup(rig->board, "%s_%s", rig->msi, name);
}

uint32_t rig_engine(const struct rig *rig, unsigned channel, enum board_direction direction)
{
	return (uint32_t)rig_part(rig, channel,
				  direction == BOARD_WRITER ? "writer_enable" : "reader_enable");
}

uint32_t rig_get(struct rig *rig, int64_t offset)
{
	assert_true(offset >= 0);
	return board_read32(rig->board, (uint32_t)offset);
}

void rig_set(struct rig *rig, int64_t offset, uint32_t value)
{
	assert_true(offset >= 0);
	board_write32(rig->board, (uint32_t)offset, value);
}

void rig_open_up(struct rig *rig)
{
	for (unsigned i = 0; i < rig->facts->channels; i++)
		if (rig_part(rig, i, "synchronizer_bypass") >= 0)
			rig_set(rig, rig_part(rig, i, "synchronizer_bypass"), 1);
	for (unsigned i = 0; rig->facts->msix_table && i < 2 * rig->facts->channels; i++) {
		uint32_t entry = rig->facts->msix_table + 16 * i;

		rig_set(rig, entry, MSIX_ADDRESS);
		rig_set(rig, entry + 4, 0);
		rig_set(rig, entry + 8, i);
		rig_set(rig, entry + 12, 0);
	}
	rig_set(rig, rig_msi(rig, "enable"), UINT32_MAX);
}

void rig_clear(struct rig *rig, uint32_t engine)
{
	rig_set(rig, engine + ENABLE, 0);
	rig_set(rig, engine + RESET, 1);
	rig_set(rig, engine + LOOP, 0);
}

void rig_push(struct rig *rig, uint32_t engine, uint64_t offset, uint32_t length_and_flags)
{
	rig_set(rig, engine + VALUE_HIGH, length_and_flags);
	rig_set(rig, engine + VALUE_LOW, (uint32_t)(rig->bus + offset));
	rig_set(rig, engine + PUSH, (uint32_t)((rig->bus + offset) >> 32));
}

void rig_fill(struct rig *rig, uint64_t offset, uint64_t bytes, unsigned channel, uint64_t index)
{
	for (uint64_t at = 0; at < bytes; at += 8)
		memcpy((char *)rig->memory + offset + at,
		       &(uint64_t){ board_word(channel, index++) }, 8);
}

void rig_expect(const struct rig *rig, uint64_t offset, uint64_t bytes, unsigned channel,
		uint64_t index)
{
	for (uint64_t at = 0; at < bytes; at += 8, index++) {
		uint64_t word;

		memcpy(&word, (char *)rig->memory + offset + at, 8);
		if (word != board_word(channel, index))
			failf("at %#" PRIx64 " is %#" PRIx64 ", not word %#" PRIx64
			      " of channel %u",
			      offset + at, word, index, channel);
	}
}

struct board_stream rig_stream(struct rig *rig, unsigned channel, enum board_direction direction)
{
	struct board_counts counts;

	board_count(rig->board, &counts);
	return counts.streams[channel][direction];
}
