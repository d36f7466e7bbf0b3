/* Any text as a URL: it is refused with a sentence, or means the same when written out again. */
#include "common/address.h"
#include "drivers/net/options.h"
#include "fuzz.h"

unsigned __wrap_if_nametoindex(const char *name);

/* The same on every host. */
unsigned __wrap_if_nametoindex(const char *name)
{
	return strcmp(name, "lo") == 0;
}

static bool refused(int r, const struct error *error)
{
	if (r == 0)
		return false;
	REQUIRE(r == -error->code && (r == -EINVAL || r == -ENODEV));
	require_sentence(error->message);
	return true;
}

static void check_pieces(const struct url *url)
{
	REQUIRE(*url->scheme && url->port >= -1 && url->port <= UINT16_MAX);
	REQUIRE(url->option_count <= URL_MAX_OPTIONS);
	for (unsigned i = 0; i < url->option_count; i++) {
		REQUIRE(*url->options[i].key && *url->options[i].value);
		for (unsigned j = 0; j < i; j++)
			REQUIRE(strcasecmp(url->options[i].key, url->options[j].key) != 0);
	}
}

/* The library writes a URL out with its address, and the daemon must read the same from that. */
static void check_round_trip(const struct url *url, const struct gpudx_address *address)
{
	struct gpudx_address address_again;
	char text[URL_ROOM];
	struct error error;
	struct url again;

	url_format(url, address, text);
	REQUIRE(strlen(text) < URL_ROOM - 1);
	if (url_parse(text, &again, &error) < 0) {
		/* An address can be longer than the host that it replaces. */
		REQUIRE(strlen(text) >= URL_ROOM - ADDRESS_TEXT_ROOM);
		return;
	}
	REQUIRE(url_address(&again, &address_again, &error) == 0);
	REQUIRE(memcmp(address->ip, address_again.ip, sizeof(address->ip)) == 0);
	REQUIRE(address->port == address_again.port);
	REQUIRE(address_is_v4(address) || address->scope == address_again.scope);
	REQUIRE(strcmp(url->scheme, again.scheme) == 0 && strcmp(url->path, again.path) == 0);
	REQUIRE(url->option_count == again.option_count);
	for (unsigned i = 0; i < url->option_count; i++)
		REQUIRE(strcmp(url->options[i].key, again.options[i].key) == 0 &&
			strcmp(url->options[i].value, again.options[i].value) == 0);
}

static void check_options(const struct url *url, enum direction direction)
{
	struct udp_options o;
	struct error error;

	if (refused(udp_options_parse(url, direction, &o, &error), &error))
		return;
	REQUIRE((int)o.address.port == url->port);
	REQUIRE(o.ttl == -1 || (direction == TX && o.ttl >= 1 && o.ttl <= 255));
	REQUIRE(!o.has_source || address_is_multicast(&o.address));
	if (direction == TX)
		REQUIRE(o.address.port && !address_is_any(&o.address) && !o.share && !o.has_source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = memcpy(allocate(size + 1), data, size);
	struct gpudx_address address;
	struct error error;
	struct url url;

	if (refused(url_parse(text, &url, &error), &error))
		return 0;
	check_pieces(&url);
	if (!refused(url_address(&url, &address, &error), &error))
		check_round_trip(&url, &address);
	check_options(&url, RX);
	check_options(&url, TX);
	return 0;
}
