#include "drivers/litepcie/keys.h"

#include <ctype.h>
#include <stdio.h>

#include "common/text.h"
#include "kernel/uapi.h"

#define OLDEST_RELEASE 202208
#define WIDEST_WORD 64
#define DEFAULT_BUFFER 8192
#define MAX_BUFFER MiB

/* In `shape`, x is a hexadecimal digit and 9 a decimal one. */
static bool has_shape(const char *text, const char *shape)
{
	for (; *shape; shape++, text++) {
		int c = (uint8_t)*text;

		if (*shape == 'x' ? !isxdigit(c) : *shape == '9' ? !isdigit(c) : c != *shape)
			return false;
	}
	return !*text;
}

/* These three take NULL too. */

static uint32_t release_of(const char *value)
{
	if (!value || !has_shape(value, "9999.99"))
		return 0;
	return (uint32_t)(strtoul(value, NULL, 10) * 100 + strtoul(value + 5, NULL, 10));
}

static int stock_of(const char *value)
{
	uint64_t number;

	if (!value || strncmp(value, STOCK_NODE, strlen(STOCK_NODE)) != 0 ||
	    !text_to_number(value + strlen(STOCK_NODE), UINT16_MAX, &number))
		return -1;
	return (int)number;
}

static uint32_t word_of(const char *value)
{
	uint64_t bits = WIDEST_WORD * UINT64_C(8);

	if (value && !text_to_number(value, bits, &bits))
		return 0;
	return bits >= 64 && powerof2(bits) ? (uint32_t)bits / 8 : 0;
}

static int check_pci(const char *value, struct error *error)
{
	if (!has_shape(value, "xxxx:xx:xx.9") && !has_shape(value, "xx:xx.9"))
		return fail(error, EINVAL, "'%s' is not a PCI address, such as 0000:01:00.0",
			    value);
	return 0;
}

static int check_map(const char *value, struct error *error)
{
	if (*value != '/')
		return fail(error, EINVAL, "give the whole path of csr.csv or csr.json, not '%s'",
			    value);
	return 0;
}

static int check_release(const char *value, struct error *error)
{
	if (release_of(value) < OLDEST_RELEASE || release_of(value) % 100 - 1 >= 12)
		return fail(error, EINVAL, "'%s' is not a LitePCIe release, of 2022.08 or later",
			    value);
	return 0;
}

static int check_stock(const char *value, struct error *error)
{
	if (stock_of(value) < 0)
		return fail(error, EINVAL, "'%s' is not a node such as " STOCK_NODE "0", value);
	return 0;
}

static int check_width(const char *value, struct error *error)
{
	if (!word_of(value))
		return fail(error, EINVAL, "data_width is 64, 128, 256 or 512, not '%s'", value);
	return 0;
}

static int check_name(const char *value, struct error *error)
{
	if (strlen(value) > 40 || value[strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789_")])
		return fail(error, EINVAL, "'%s' is not a block's name as a map spells it", value);
	return 0;
}

const struct driver_key litepcie_keys[] = {
	{ "pci", check_pci },
	{ "map", check_map },
	{ "release", check_release },
	{ "data_width", check_width },
	{ "interrupts", setting_check_switch },
	{ "stock", check_stock },
	{ "dma_name", check_name },
	{ "msi_name", check_name },
	{ 0 },
};

int keys_check(const struct device *device, struct error *error)
{
	if (!device_setting(device, "pci") && !device_setting(device, "stock"))
		return fail(error, EINVAL, "the driver litepcie needs a line such as '%s'",
			    "pci = 0000:01:00.0");
	if (!device_setting(device, "map"))
		return fail(error, EINVAL, "the driver litepcie needs a line such as '%s'",
			    "map = /etc/gpudx/csr.csv");
	return 0;
}

struct board_keys keys_of(const struct device *device)
{
	const char *pci = device_setting(device, "pci");
	const char *interrupts = device_setting(device, "interrupts");
	const char *dma = device_setting(device, "dma_name");
	const char *msi = device_setting(device, "msi_name");
	struct board_keys keys = { .map = device_setting(device, "map"),
				   .dma_name = dma ? dma : "pcie_dma",
				   .msi_name = msi ? msi : "pcie_msi",
				   .stock = stock_of(device_setting(device, "stock")),
				   .release = release_of(device_setting(device, "release")),
				   .word_bytes = word_of(device_setting(device, "data_width")) };
	bool is_on;

	keys.is_polled = interrupts && text_to_bool(interrupts, &is_on) && !is_on;
	if (pci)
		snprintf(keys.pci, sizeof(keys.pci), "%s%s",
			 has_shape(pci, "xx:xx.9") ? "0000:" : "", pci);
	for (char *c = keys.pci; *c; c++)
		*c = (char)tolower(*c);
	return keys;
}

static int parse_flag(const struct url_option *option, uint32_t flag, struct queue_options *o,
		      struct error *error)
{
	bool is_on;

	if (!text_to_bool(option->value, &is_on))
		return fail(error, EINVAL, "%s is on or off, not '%s'", option->key, option->value);
	o->flags |= is_on ? flag : 0;
	return 0;
}

static int parse_option(const struct url_option *option, enum direction direction,
			uint32_t word_bytes, struct queue_options *o, struct error *error)
{
	const char *key = option->key, *value = option->value;
	uint64_t bytes;

	if (strcmp(key, "loopback") == 0)
		return parse_flag(option, GPUDX_LITEPCIE_LOOPBACK, o, error);
	if (strcmp(key, "pps") == 0)
		return parse_flag(option, GPUDX_LITEPCIE_PPS, o, error);
	if (direction == TX && strcmp(key, "last") == 0)
		return parse_flag(option, GPUDX_LITEPCIE_LAST, o, error);

	if (strcmp(key, "mode") == 0) {
		if (strcasecmp(value, "loop") == 0)
			o->flags |= GPUDX_LITEPCIE_LOOP;
		else if (strcasecmp(value, "program") != 0)
			return fail(error, EINVAL, "mode is program or loop, not '%s'", value);
	} else if (strcmp(key, "buffer") == 0) {
		if (!text_to_number(value, MAX_BUFFER, &bytes) || !bytes || bytes % word_bytes)
			return fail(error, EINVAL,
				    "buffer is a multiple of %u bytes, up to 1048576, not '%s'",
				    word_bytes, value);
		o->buffer_bytes = (uint32_t)bytes;
	} else {
		return fail(error, EINVAL, "an fpga %s queue has no option '%s'; it has %s",
			    direction_name(direction), key,
			    direction == RX ? "mode, buffer, loopback and pps"
					    : "mode, buffer, loopback, pps and last");
	}
	return 0;
}

int options_parse(const struct url *url, enum direction direction, uint32_t word_bytes,
		  struct queue_options *ret, struct error *error)
{
	uint64_t channel = 0;
	int r = 0;

	if (url->port >= 0 ||
	    (*url->path && !text_to_number(url->path, GPUDX_LITEPCIE_CHANNELS - 1, &channel)))
		return fail(error, EINVAL, "name a channel from 0 to %d, as in fpga://%s/0",
			    GPUDX_LITEPCIE_CHANNELS - 1, url->host);
	*ret = (struct queue_options){ (uint32_t)channel, DEFAULT_BUFFER, 0 };
	for (unsigned i = 0; r == 0 && i < url->option_count; i++)
		r = parse_option(&url->options[i], direction, word_bytes, ret, error);
	return r;
}
