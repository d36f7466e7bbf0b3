#include "tests/models/litepcie/layout.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/litepcie/inside.h"

static void print_register(FILE *out, unsigned *at, const char *block, const char *name)
{
	unsigned words = strcmp(name, "table_value") == 0 ? 2 : 1;
	bool is_status = strstr("bus_errors vector pba table_loop_status table_level", name);

	fprintf(out, "csr_register,%s_%s,0x%08x,%u,%s\n", block, name, *at, words,
		is_status ? "ro" : "rw");
	*at += 4 * words;
}

static void print_registers(FILE *out, unsigned at, const char *block, const char *const *names)
{
	while (*names)
		print_register(out, &at, block, *names++);
}

static void print_channel(FILE *out, unsigned channel, unsigned at)
{
	static const char *const engine[] = {
		"enable",      "table_value", "table_we", "table_loop_prog_n", "table_loop_status",
		"table_level", "table_reset", NULL,
	};
	char block[32];

	fprintf(out, "csr_base,pcie_dma%u,0x%08x,,\n", channel, at);
	snprintf(block, sizeof(block), "pcie_dma%u_writer", channel);
	print_registers(out, at, block, engine);
	snprintf(block, sizeof(block), "pcie_dma%u_reader", channel);
	print_registers(out, at + 0x20, block, engine);
	fprintf(out, "csr_register,pcie_dma%u_loopback_enable,0x%08x,1,rw\n", channel, at + 0x40);
	fprintf(out, "constant,pcie_dma%u_reader_interrupt,%u,,\n", channel, 2 * channel);
	fprintf(out, "constant,pcie_dma%u_writer_interrupt,%u,,\n", channel, 2 * channel + 1);
}

static char *make_up(const struct board_options *options)
{
	static const char *const ctrl[] = { "reset", "scratch", "bus_errors", NULL };
	static const char *const msi[][5] = {
		[BOARD_MSI] = { "enable", "clear", "vector" },
		[BOARD_MULTI_MSI] = { "enable" },
		[BOARD_MSIX] = { "enable", "reserved0", "pba", "reserved1" },
	};
	char *text;
	size_t length;
	FILE *out = board_needs(open_memstream(&text, &length));

	fprintf(out, "csr_base,ctrl,0x00000000,,\n");
	print_registers(out, 0, "ctrl", ctrl);
	fprintf(out, "csr_base,identifier_mem,0x%08x,,\n", LAYOUT_BLOCK_BYTES);
	fprintf(out, "csr_base,pcie_msi,0x%08x,,\n", 3 * LAYOUT_BLOCK_BYTES);
	print_registers(out, 3 * LAYOUT_BLOCK_BYTES, "pcie_msi", msi[options->interrupts]);
	if (options->interrupts == BOARD_MSIX)
		fprintf(out, "csr_base,pcie_msi_table,0x%08x,,\n", 4 * LAYOUT_BLOCK_BYTES);
	for (unsigned i = 0; i < options->channels; i++)
		print_channel(out, i, (5 + i) * LAYOUT_BLOCK_BYTES);
	fprintf(out, "constant,config_identifier,gpudx model board,,\n");
	fprintf(out, "constant,config_csr_data_width,32,,\n");
	fprintf(out, "constant,config_csr_ordering_big,None,,\n");
	fprintf(out, "constant,dma_channels,%u,,\n", options->channels);
	fprintf(out, "constant,dma_addr_width,%u,,\n", options->address_bits);
	fprintf(out, "memory_region,csr,0x00000000,65536,io\n");
	fclose(out);
	return text;
}

static char *read_file(const char *path)
{
	FILE *in = fopen(path, "re");
	char *text = NULL;
	size_t room = 0;

	if (!in || getdelim(&text, &room, '\0', in) < 0)
		board_fail("cannot read %s: %s", path, strerror(errno));
	fclose(in);
	return text;
}

static void add_line(struct layout *layout, char *line, int64_t *csr_base)
{
	char *column[5];

	for (unsigned i = 0; i < 5; i++)
		if (!(column[i] = strsep(&line, ",")))
			return;

	struct layout_entry entry = {
		.value = strtoll(column[2], NULL, 0),
		.words = (unsigned)strtoul(column[3], NULL, 0),
		.is_writable = strcmp(column[4], "rw") == 0,
	};

	if (strcmp(column[0], "memory_region") == 0 && strcmp(column[1], "csr") == 0)
		*csr_base = entry.value;
	if (strcmp(column[1], "config_identifier") == 0)
		snprintf(layout->identifier, sizeof(layout->identifier), "%s", column[2]);

	if (strcmp(column[0], "csr_base") == 0)
		entry.kind = LAYOUT_BLOCK;
	else if (strcmp(column[0], "csr_register") == 0)
		entry.kind = LAYOUT_REGISTER;
	else if (strcmp(column[0], "constant") == 0)
		entry.kind = LAYOUT_CONSTANT;
	else
		return;
	snprintf(entry.name, sizeof(entry.name), "%s", column[1]);
	layout->entries =
		board_needs(reallocarray(layout->entries, layout->count + 1, sizeof(entry)));
	layout->entries[layout->count++] = entry;
}

static int64_t find(const struct layout *layout, const char *start, const char *rest)
{
	size_t length = strlen(start);

	for (size_t i = 0; i < layout->count; i++) {
		const char *name = layout->entries[i].name;

		if (strncmp(name, start, length) == 0 && strcmp(name + length, rest) == 0)
			return layout->entries[i].value;
	}
	return -1;
}

/* Designs rename blocks, so each is known by its registers. */
static void recognise(struct layout *layout, const char *block)
{
	if (find(layout, block, "_writer_table_we") >= 0 ||
	    find(layout, block, "_reader_table_we") >= 0) {
		const char *digits = block + strlen(block);

		while (digits > block && isdigit((unsigned char)digits[-1]))
			digits--;

		unsigned long channel = strtoul(digits, NULL, 10);

		if (channel >= BOARD_MAX_CHANNELS)
			board_fail("%s is past the last channel that a model can have", block);
		layout->dma_blocks[channel] = block;
		layout->facts.channels++;
	} else if (find(layout, block, "_enable") >= 0 &&
		   (!layout->msi_block || strstr(block, "msi"))) {
		layout->msi_block = block;
	}
}

static void find_facts(struct layout *layout)
{
	struct board_facts *facts = &layout->facts;

	for (size_t i = 0; i < layout->count; i++)
		if (layout->entries[i].kind == LAYOUT_BLOCK)
			recognise(layout, layout->entries[i].name);
	if (!facts->channels || !layout->msi_block)
		board_fail("the map has no DMA channel, or no interrupt block");

	facts->word_bytes = WORD_BYTES;
	facts->address_bits = find(layout, "dma_addr_width", "") == 64 ? 64 : 32;
	facts->interrupts = BOARD_MULTI_MSI;
	if (find(layout, layout->msi_block, "_clear") >= 0)
		facts->interrupts = BOARD_MSI;
	if (find(layout, layout->msi_block, "_pba") >= 0) {
		facts->interrupts = BOARD_MSIX;
		facts->msix_pba = (uint32_t)find(layout, layout->msi_block, "_pba");
		facts->msix_table = (uint32_t)find(layout, layout->msi_block, "_table");
	}
}

void layout_load(struct layout *layout, const struct board_options *options)
{
	int64_t csr_base = 0;

	*layout = (struct layout){ .text = options->map ? read_file(options->map)
							: make_up(options) };

	char *copy = board_needs(strdup(layout->text));

	for (char *rest = copy; rest;)
		add_line(layout, strsep(&rest, "\r\n"), &csr_base);
	free(copy);

	for (size_t i = 0; i < layout->count; i++) {
		struct layout_entry *entry = &layout->entries[i];

		if (entry->kind == LAYOUT_CONSTANT)
			continue;
		entry->value -= csr_base;
		if (entry->value < 0 || entry->value > BOARD_BAR_BYTES - LAYOUT_BLOCK_BYTES)
			board_fail("%s lies outside BAR0", entry->name);
	}
	find_facts(layout);
}

void layout_free(struct layout *layout)
{
	free(layout->entries);
	free(layout->text);
}

int64_t board_lookup(const struct board *board, const char *format, ...)
{
	char name[LAYOUT_NAME_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	return find(&board->layout, name, "");
}

void board_save_map(const struct board *board, const char *path)
{
	FILE *out = fopen(path, "we");

	if (!out || fputs(board->layout.text, out) < 0 || fclose(out) < 0)
		board_fail("cannot write %s: %s", path, strerror(errno));
}
