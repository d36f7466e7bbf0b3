#include "drivers/net/options.h"

#include "common/address.h"
#include "common/text.h"
#include "drivers/driver.h"

static int parse_switch(const struct url_option *option, bool *ret, struct error *error)
{
	if (!text_to_bool(option->value, ret))
		return fail(error, EINVAL, "%s is on or off, not '%s'", option->key, option->value);
	return 0;
}

static int parse_fanout(const char *value, struct udp_options *o, struct error *error)
{
	bool all = strcasecmp(value, FANOUT_TO_ALL_USERS) == 0, on = all;

	if (!all && !text_to_bool(value, &on))
		return fail(error, EINVAL, "fanout is on, all or off, not '%s'", value);
	if (on && !address_is_multicast(&o->address))
		o->fanout = all ? FANOUT_ALL : FANOUT_USER;
	return 0;
}

static int parse_option(const struct url_option *option, enum direction direction,
			struct udp_options *o, struct error *error)
{
	const char *key = option->key, *value = option->value;
	uint64_t number;

	if (strcmp(key, direction == RX ? "gro" : "gso") == 0)
		return parse_switch(option, &o->offload, error);
	if (direction == RX && strcmp(key, "share") == 0)
		return parse_switch(option, &o->share, error);
	if (direction == RX && strcmp(key, FANOUT_KEY) == 0)
		return parse_fanout(value, o, error);

	if (strcmp(key, "iface") == 0) {
		o->iface = if_nametoindex(value);
		if (!o->iface)
			return fail(error, ENODEV, "there is no interface '%s': see 'ip link'",
				    value);
	} else if (direction == RX && strcmp(key, "source") == 0) {
		o->has_source = address_parse(value, &o->source);
		if (!o->has_source || !address_is_multicast(&o->address) ||
		    address_family(&o->source) != address_family(&o->address))
			return fail(error, EINVAL,
				    "source names the sender to a multicast group, as in "
				    "udp://232.1.1.1:6000?source=192.0.2.7");
	} else if (direction == TX && strcmp(key, "ttl") == 0) {
		if (!text_to_number(value, 255, &number) || number == 0)
			return fail(error, EINVAL, "ttl is from 1 to 255, not '%s'", value);
		o->ttl = (int)number;
	} else {
		return fail(error, EINVAL, "a udp %s queue has no option '%s'; it has %s",
			    direction_name(direction), key,
			    direction == RX ? "iface, source, share, fanout and gro"
					    : "iface, ttl and gso");
	}
	return 0;
}

int udp_options_parse(const struct url *url, enum direction direction, struct udp_options *ret,
		      struct error *error)
{
	int r;

	*ret = (struct udp_options){ .ttl = -1, .offload = true };
	if (!url)
		return 0;
	if (*url->path)
		return fail(error, EINVAL, "a udp URL has no path: put '?' before options");
	r = url_address(url, &ret->address, error);
	for (unsigned i = 0; r == 0 && i < url->option_count; i++)
		r = parse_option(&url->options[i], direction, ret, error);
	if (r < 0)
		return r;

	if (ret->share && ret->fanout)
		return fail(error, EINVAL,
			    "share splits a port's packets and fanout copies them: choose one");
	if (direction == TX && (ret->address.port == 0 || address_is_any(&ret->address)))
		return fail(error, EINVAL,
			    "a tx queue's URL is its destination, as in udp://127.0.0.1:4991");
	/* bind() lets a zone override the socket's interface, and joining a group ignores it. */
	if (ret->address.scope && ret->iface && ret->address.scope != ret->iface)
		return fail(error, EINVAL,
			    "the address's zone and iface name different interfaces");
	if (direction == RX && ret->address.scope)
		ret->iface = ret->address.scope;
	/* The kernel heeds the scope of link-local addresses alone, and they need one. */
	if (!address_is_v4(&ret->address) && !ret->address.scope)
		ret->address.scope = ret->iface;
	return 0;
}
