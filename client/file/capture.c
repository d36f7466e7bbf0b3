/* pcap and pcapng: libpcap reads the records, and we find the payloads in them. */
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>

#include "client/file/fragments.h"
#include "client/file/reader.h"
#include "dataplane/counters.h"

/* What precedes the network layer. */
struct link {
	int type;
	uint32_t bytes;
	int ether_type_at; /* or -1 if IP follows */
};

static const struct link links[] = {
	{ DLT_EN10MB, 14, 12 }, { DLT_LINUX_SLL, 16, 14 }, { DLT_LINUX_SLL2, 20, 0 },
	{ DLT_NULL, 4, -1 },    { DLT_LOOP, 4, -1 },       { DLT_RAW, 0, -1 },
	{ DLT_IPV4, 0, -1 },    { DLT_IPV6, 0, -1 },
};

struct capture {
	struct reader *reader;
	pcap_t *pcap;
	const struct link *link;
	uint64_t records, wanted;
	char stdio_buffer[READER_CHUNK];
	struct fragments fragments;
};

bool capture_recognise(struct reader *r)
{
	/* Microseconds, nanoseconds, Kuznetzov's variant, and pcapng. */
	static const uint32_t magics[] = { 0xa1b2c3d4, 0xa1b23c4d, 0xa1b2cd34, 0x0a0d0d0a };
	uint32_t magic;

	if (reader_peek(r, sizeof(magic)) < sizeof(magic))
		return false;
	memcpy(&magic, reader_data(r), sizeof(magic));
	for (size_t i = 0; i < ARRAY_SIZE(magics); i++)
		if (magic == magics[i] || __builtin_bswap32(magic) == magics[i])
			return true;
	return false;
}

static ssize_t read_for_stdio(void *reader, char *to, size_t room)
{
	ssize_t got = reader_read(reader, to, room);

	return MAX(got, -1);
}

/* Only for ftello(). */
static int tell_for_stdio(void *reader, off64_t *offset, int whence)
{
	if (*offset || whence != SEEK_CUR)
		return -1;
	*offset = (off64_t)((struct reader *)reader)->offset;
	return 0;
}

/* Counts a datagram for its flow, and says whether that is wanted. */
static bool note(struct capture *c, const struct gpudx_address *to, bool flow_is_known)
{
	bool wanted = flows_want(&c->reader->flows, to);

	if (flow_is_known) {
		flows_count(&c->reader->flows, to);
		c->wanted += wanted;
	}
	return wanted;
}

static void lose_datagram(struct fragments *fragments, const struct gpudx_address *to)
{
	struct capture *c = CONTAINER_OF(fragments, struct capture, fragments);

	if (note(c, to, to->port))
		counter_add(&c->reader->fragments, 1);
}

int capture_begin(struct reader *r)
{
	cookie_io_functions_t io = { .read = read_for_stdio, .seek = tell_for_stdio };
	struct capture *c = r->capture = calloc(1, sizeof(*c));
	FILE *stream = c ? fopencookie(r, "r", io) : NULL;
	char why[PCAP_ERRBUF_SIZE];

	if (!stream)
		return fail_errno(&r->ending, "cannot read %s", r->name);
	c->reader = r;
	c->fragments.lost = lose_datagram;
	setvbuf(stream, c->stdio_buffer, _IOFBF, sizeof(c->stdio_buffer));
	__fsetlocking(stream, FSETLOCKING_BYCALLER);
	c->pcap = pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, why);
	if (!c->pcap) {
		const char *state = feof(stream) ? "cut short" : "damaged";

		fclose(stream);
		return fail(&r->ending, EBADMSG, "%s is %s in its header: %s", r->name, state, why);
	}

	for (c->link = links; c->link < links + ARRAY_SIZE(links); c->link++)
		if (c->link->type == pcap_datalink(c->pcap))
			return 0;
	return fail(&r->ending, EBADMSG,
		    "%s is a capture of %s, not of Ethernet, IP, loopback or Linux's 'any' device",
		    r->name, pcap_datalink_val_to_description_or_dlt(pcap_datalink(c->pcap)));
}

static enum carried parse(const struct link *link, struct extent frame, struct headers *ret)
{
	const uint8_t *header = frame.data;

	if (link->type == DLT_EN10MB)
		return headers_from_ethernet(frame, ret);
	if (!extent_skip(&frame, link->bytes))
		return CARRIES_OTHER;
	if (link->ether_type_at < 0)
		return headers_from_ip(frame, ret);
	return headers_from_ether_type(load_be16(header + link->ether_type_at), frame, ret);
}

static int take(struct capture *c, const struct pcap_pkthdr *record, const uint8_t *data)
{
	/* The format's seconds are unsigned, but some versions of libpcap extend their sign. */
	uint64_t time_ns =
		(uint32_t)record->ts.tv_sec * GPUDX_SECOND + (uint32_t)record->ts.tv_usec;
	struct extent frame = { data, record->caplen, MAX(record->caplen, record->len) };
	struct reader *r = c->reader;
	struct headers h;
	enum carried carried = parse(c->link, frame, &h);

	if (carried == CARRIES_OTHER ||
	    (carried == CARRIES_FRAGMENT && !fragments_add(&c->fragments, &h, c->records, time_ns)))
		return 0;
	if (!note(c, &h.to, h.to.port || carried == CARRIES_ECPRI))
		return 0;
	if (h.payload.kept < h.payload.size || h.payload.size > r->max_packet) {
		counter_add(&r->truncated, 1);
		return 0;
	}
	return r->deliver(r, h.payload.data, h.payload.size,
			  &(struct gpudx_ring_meta){ { h.from }, time_ns });
}

static int explain_end(struct capture *c, int result)
{
	FILE *stream = pcap_file(c->pcap);
	struct reader *r = c->reader;
	char flows[200];

	if (result != PCAP_ERROR_BREAK && feof(stream))
		return fail(&r->ending, EBADMSG,
			    "%s is cut short at byte %" PRIu64 ", after %" PRIu64 " whole packet%s",
			    r->name, r->offset, c->records, c->records == 1 ? "" : "s");
	if (result != PCAP_ERROR_BREAK)
		return fail(&r->ending, EBADMSG,
			    "%s is damaged before byte %jd, after %" PRIu64 " whole packet%s: %s",
			    r->name, (intmax_t)ftello(stream), c->records,
			    c->records == 1 ? "" : "s", pcap_geterr(c->pcap));
	if (c->wanted || !r->flows.choice_count)
		return fail(&r->ending, ENODATA, "%s has ended", r->name);
	flows_format(&r->flows, flows, sizeof(flows));
	return fail(&r->ending, ENOMSG, "flow= matches nothing in %s; its flows are: %s", r->name,
		    flows);
}

int capture_run(struct reader *r)
{
	struct capture *c = r->capture;
	struct pcap_pkthdr *record;
	const uint8_t *data;
	int result;

	while ((result = pcap_next_ex(c->pcap, &record, &data)) == 1) {
		c->records++;
		result = take(c, record, data);
		if (result < 0)
			return fail(&r->ending, -result, "%s", "");
	}
	fragments_flush(&c->fragments);
	return explain_end(c, result);
}

void capture_free(struct capture *c)
{
	if (!c)
		return;
	if (c->pcap)
		pcap_close(c->pcap);
	fragments_free(&c->fragments);
	free(c);
}
