#include "client/file/flows.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/address.h"
#include "common/text.h"
#include "dataplane/counters.h"

#define ECPRI "ecpri"

static_assert(GPUDX_MAX_FLOWS <= UINT8_MAX + 1, "a hint is a byte");

static const struct gpudx_address ecpri;

static bool same_address(const struct gpudx_address *a, const struct gpudx_address *b)
{
	return memcmp(a->ip, b->ip, sizeof(a->ip)) == 0 && a->port == b->port;
}

static bool parse_port(const char *text, struct flow_choice *choice)
{
	uint64_t port;

	if (!text_to_number(text, UINT16_MAX, &port) || port == 0)
		return false;
	choice->to.port = (uint32_t)port;
	choice->any_port = false;
	return true;
}

static bool parse_choice(char *text, struct flow_choice *choice)
{
	char *port = strrchr(text, ':');

	*choice = (struct flow_choice){ .any_port = strcasecmp(text, ECPRI) != 0 };
	if (!choice->any_port || address_parse(text, &choice->to))
		return true;
	if (!port || port == text) {
		choice->any_ip = true;
		return parse_port(port ? port + 1 : text, choice);
	}
	if (*text == '[') {
		char *end = strchr(++text, ']');

		if (!end || (end[1] && end + 1 != port))
			return false;
		*end = '\0';
		if (!end[1])
			return address_parse(text, &choice->to);
	}
	*port = '\0';
	return address_parse(text, &choice->to) && parse_port(port + 1, choice);
}

int flows_init(struct flows *f, const char *choice, struct error *error)
{
	static const char separators[] = ", &";

	*f = (struct flows){ .lock = PTHREAD_MUTEX_INITIALIZER };
	for (const char *at = choice; at && (*at || !f->choice_count);) {
		char one[ADDRESS_TEXT_ROOM];
		int length;

		if (strncasecmp(at, "flow=", strlen("flow=")) == 0)
			at += strlen("flow=");
		at += strspn(at, " ");
		length = (int)strcspn(at, separators);
		if (f->choice_count == FLOWS_MAX_CHOICES)
			return fail(error, EINVAL, "flow= takes at most %d flows",
				    FLOWS_MAX_CHOICES);
		if (snprintf(one, sizeof(one), "%.*s", length, at) >= (int)sizeof(one) ||
		    !parse_choice(one, &f->choices[f->choice_count++]))
			return fail(error, EINVAL,
				    "flow= takes PORT, ADDRESS, ADDRESS:PORT or " ECPRI
				    ", or several with commas, not '%.*s'",
				    length, at);
		at += length;
		at += strspn(at, separators);
	}
	return 0;
}

static bool matches(const struct flow_choice *c, const struct gpudx_address *to)
{
	if (same_address(to, &ecpri))
		return !c->any_ip && !c->any_port && c->to.port == 0;
	return (c->any_ip || memcmp(c->to.ip, to->ip, sizeof(to->ip)) == 0) &&
	       (c->any_port || c->to.port == to->port || to->port == 0);
}

bool flows_want(const struct flows *f, const struct gpudx_address *to)
{
	for (unsigned i = 0; i < f->choice_count; i++)
		if (matches(&f->choices[i], to))
			return true;
	return f->choice_count == 0;
}

static uint64_t rank(const struct flow *flow)
{
	return flow->packets + flow->inherited;
}

/*
 * In a full table a newcomer takes the place and the rank of the lowest, so a large flow gets in
 * and stays however many small ones there are (Metwally's Space-Saving).
 */
static struct flow *find_or_admit(struct flows *f, const struct gpudx_address *to)
{
	struct flow *place = f->seen;

	for (struct flow *flow = f->seen; flow < f->seen + f->count; flow++) {
		if (same_address(&flow->to, to))
			return flow;
		if (rank(flow) < rank(place))
			place = flow;
	}
	pthread_mutex_lock(&f->lock);
	if (f->count < GPUDX_MAX_FLOWS)
		place = &f->seen[f->count++];
	*place = (struct flow){ .to = *to, .inherited = rank(place) };
	pthread_mutex_unlock(&f->lock);
	return place;
}

void flows_count(struct flows *f, const struct gpudx_address *to)
{
	uint32_t hash = ((ntohl(to->ip_words[3]) << 16 ^ to->port) * 0x9e3779b1U) >> 16;
	uint8_t *hint = &f->hints[hash % ARRAY_SIZE(f->hints)];

	if (*hint >= f->count || !same_address(&f->seen[*hint].to, to))
		*hint = (uint8_t)(find_or_admit(f, to) - f->seen);
	counter_add(&f->seen[*hint].packets, 1);
}

static int by_packets(const void *left, const void *right)
{
	const struct flow *a = left, *b = right;
	int by_ip = memcmp(a->to.ip, b->to.ip, sizeof(a->to.ip));

	if (a->packets != b->packets)
		return a->packets > b->packets ? -1 : 1;
	return by_ip ? by_ip : (int)a->to.port - (int)b->to.port;
}

int flows_list(struct flows *f, struct gpudx_flow *ret, unsigned max)
{
	struct flow sorted[GPUDX_MAX_FLOWS];
	unsigned count;

	pthread_mutex_lock(&f->lock);
	count = f->count;
	for (unsigned i = 0; i < count; i++)
		sorted[i] = (struct flow){ .to = f->seen[i].to,
					   .packets = counter_read(&f->seen[i].packets) };
	pthread_mutex_unlock(&f->lock);

	qsort(sorted, count, sizeof(*sorted), by_packets);
	for (unsigned i = 0; i < MIN(count, max); i++) {
		const struct gpudx_address *to = &sorted[i].to;
		char text[ADDRESS_TEXT_ROOM];

		ret[i] = (struct gpudx_flow){ .to = *to, .packets = sorted[i].packets };
		snprintf(ret[i].name, sizeof(ret[i].name), "%s",
			 same_address(to, &ecpri) ? ECPRI : address_format(to, text));
	}
	return (int)count;
}

void flows_format(struct flows *f, char *text, size_t room)
{
	struct gpudx_flow largest[8];
	int count = flows_list(f, largest, ARRAY_SIZE(largest));
	size_t used = (size_t)snprintf(text, room, "%s", count ? "" : "none");

	for (int i = 0; i < count; i++) {
		char one[128];
		bool fits =
			i < (int)ARRAY_SIZE(largest) &&
			used + (size_t)snprintf(one, sizeof(one), "%s%s (%" PRIu64 " packet%s)",
						i ? ", " : "", largest[i].name, largest[i].packets,
						largest[i].packets == 1 ? "" : "s") <
				room - sizeof(" and 999 more");

		if (!fits) {
			snprintf(text + used, room - used, " and %d more", count - i);
			return;
		}
		used += (size_t)snprintf(text + used, room - used, "%s", one);
	}
}
