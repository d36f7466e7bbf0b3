#include <stdlib.h>
#include <string.h>

#include "tests/models/litepcie/inside.h"

static uint64_t number(const char *text)
{
	char *end;
	uint64_t value = strtoull(text, &end, 0);

	if (end == text || *end)
		board_fail("'%s' is not a number", text);
	return value;
}

static void set_flag(struct board_options *options, const char *word)
{
	if (strcmp(word, "early_writer") == 0)
		options->quirks |= BOARD_EARLY_WRITER;
	else if (strcmp(word, "early_reader") == 0)
		options->quirks |= BOARD_EARLY_READER;
	else if (strcmp(word, "no_idle_bit") == 0)
		options->quirks |= BOARD_NO_IDLE_BIT;
	else if (strcmp(word, "short_status") == 0)
		options->quirks |= BOARD_SHORT_STATUS;
	else if (strcmp(word, "held") == 0)
		options->is_held = true;
	else if (strcmp(word, "pulse") == 0)
		options->has_pulse = true;
	else if (strcmp(word, "bulk") == 0)
		options->is_bulk = true;
	else if (strcmp(word, "stamps") == 0)
		options->is_stamping = true;
	else if (*word)
		board_fail("there is no option '%s'", word);
}

static enum board_interrupts interrupts(const char *text)
{
	if (strcmp(text, "multi") == 0)
		return BOARD_MULTI_MSI;
	if (strcmp(text, "msix") == 0)
		return BOARD_MSIX;
	if (strcmp(text, "msi") != 0)
		board_fail("interrupts are msi, multi or msix, not '%s'", text);
	return BOARD_MSI;
}

static void set_value(struct board_options *options, const char *word, const char *value)
{
	if (strcmp(word, "map") == 0)
		options->map = value;
	else if (strcmp(word, "gateware") == 0)
		options->gateware = value;
	else if (strcmp(word, "channels") == 0)
		options->channels = (unsigned)number(value);
	else if (strcmp(word, "address_bits") == 0)
		options->address_bits = (unsigned)number(value);
	else if (strcmp(word, "interrupts") == 0)
		options->interrupts = interrupts(value);
	else if (strcmp(word, "first_status") == 0)
		options->first_status = (uint32_t)number(value);
	else if (strcmp(word, "seed") == 0)
		options->seed = number(value);
	else if (strcmp(word, "max_payload") == 0)
		options->max_payload = (unsigned)number(value);
	else if (strcmp(word, "max_request") == 0)
		options->max_request = (unsigned)number(value);
	else if (strcmp(word, "rate") == 0)
		options->rate = number(value);
	else if (strcmp(word, "last_every") == 0)
		options->last_every = number(value);
	else
		board_fail("there is no option '%s'", word);
}

void board_parse(struct board_options *options, char *text)
{
	while (text) {
		char *value = strsep(&text, ",");
		const char *word = strsep(&value, "=");

		if (value)
			set_value(options, word, value);
		else
			set_flag(options, word);
	}
}
