/*
 * Bare libfabric between two threads, at its fastest over TCP: one connection, no waiting, and
 * messages received straight into their place. The library is slow to load, so only this loads it.
 */
#include "rma_fabric.h"

#ifndef HAVE_LIBFABRIC

bool bare_fabric_load(void)
{
	return false;
}

void bare_fabric_measure(struct series *bandwidth, struct series *latency)
{
	(void)bandwidth, (void)latency;
	fail("built without libfabric");
}

#else

#include <dlfcn.h>
#include <math.h>
#include <string.h>
#include <sys/socket.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <gpudx/detail/ring.h>

#include "rma_fabric_pong.h"
#include "threads.h"

#define WINDOW 8
#define MUST(function, ...) must_fabric(function(__VA_ARGS__), #function)

static struct {
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
} library;

struct side {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_ep *ep;
	char *region;

	/* Of one run. */
	size_t size;
	uint64_t count, took_ns;
};

static long must_fabric(long result, const char *what)
{
	if (result < 0)
		fail("libfabric's %s failed with %ld", what, result);
	return result;
}

bool bare_fabric_load(void)
{
	void *handle;

	/* Or else one of its dependencies takes over our signals. */
	setenv("IPATH_NO_BACKTRACE", "1", 0);
	handle = dlopen("libfabric.so.1", RTLD_NOW);
	unsetenv("IPATH_NO_BACKTRACE");
	if (!handle)
		return false;
	library.getinfo = dlsym(handle, "fi_getinfo");
	library.freeinfo = dlsym(handle, "fi_freeinfo");
	library.fabric = dlsym(handle, "fi_fabric");
	return library.getinfo && library.freeinfo && library.fabric;
}

static void open_domain(struct side *s, struct fi_info *info)
{
	MUST(library.fabric, info->fabric_attr, &s->fabric, NULL);
	MUST(fi_domain, s->fabric, info, &s->domain, NULL);
	MUST(fi_eq_open, s->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_NONE }, &s->eq, NULL);
	MUST(fi_cq_open, s->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_MSG }, &s->cq,
	     NULL);
}

static void open_endpoint(struct side *s, struct fi_info *info)
{
	MUST(fi_endpoint, s->domain, info, &s->ep, NULL);
	MUST(fi_ep_bind, s->ep, &s->eq->fid, 0);
	MUST(fi_ep_bind, s->ep, &s->cq->fid, FI_TRANSMIT | FI_RECV);
	MUST(fi_enable, s->ep);
}

static void await_connection(struct side sides[2])
{
	uint64_t start = 0;

	for (unsigned turn = 0, connected = 0; connected < 2; turn++) {
		struct side *s = &sides[turn % 2];
		struct fi_eq_cm_entry entry;
		uint32_t event;
		ssize_t size = fi_eq_read(s->eq, &event, &entry, sizeof(entry), 0);

		if (gpudx_expired(&start, PATIENCE))
			fail("bare libfabric does not connect");
		if (size == -FI_EAGAIN || !must_fabric(size, "fi_eq_read"))
			continue;
		connected += event == FI_CONNECTED;
		if (event == FI_CONNREQ) {
			open_endpoint(s, entry.info);
			MUST(fi_accept, s->ep, NULL, 0);
			library.freeinfo(entry.info);
		}
	}
}

/* False if libfabric has no such provider. */
static bool connect_sides(struct side sides[2], const char *provider)
{
	struct fi_info *info, hints = {
		.caps = FI_MSG,
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_MSG },
		.domain_attr = &(struct fi_domain_attr){ .threading = FI_THREAD_DOMAIN,
							 .data_progress = FI_PROGRESS_MANUAL },
		.fabric_attr = &(struct fi_fabric_attr){ .prov_name = (char *)provider },
	};
	struct sockaddr_storage address;
	size_t size = sizeof(address);
	struct fid_pep *listener;

	if (library.getinfo(FI_VERSION(1, 14), "127.0.0.1", NULL, FI_SOURCE, &hints, &info) < 0)
		return false;
	open_domain(&sides[0], info);
	open_domain(&sides[1], info);
	MUST(fi_passive_ep, sides[1].fabric, info, &listener, NULL);
	MUST(fi_pep_bind, listener, &sides[1].eq->fid, 0);
	MUST(fi_listen, listener);
	MUST(fi_getname, &listener->fid, &address, &size);
	open_endpoint(&sides[0], info);
	MUST(fi_connect, sides[0].ep, &address, NULL, 0);
	await_connection(sides);
	fi_close(&listener->fid);
	library.freeinfo(info);
	return true;
}

static void close_side(const struct side *s)
{
	fi_close(&s->ep->fid);
	fi_close(&s->cq->fid);
	fi_close(&s->eq->fid);
	fi_close(&s->domain->fid);
	fi_close(&s->fabric->fid);
}

/* Waits for a completion, and returns a received message's size. */
static size_t complete(const struct side *s)
{
	struct fi_cq_msg_entry entry;
	uint64_t start = 0;
	ssize_t count;

	for (unsigned spins = 1; (count = fi_cq_read(s->cq, &entry, 1)) == -FI_EAGAIN; spins++) {
		if (spins % 1024 == 0 && gpudx_expired(&start, PATIENCE))
			fail("bare libfabric has stalled");
		if (crowded())
			relax();
	}
	must_fabric(count, "fi_cq_read");
	return entry.len;
}

static char *piece(const struct side *s, uint64_t number)
{
	return s->region + number * s->size % FABRIC_REGION_BYTES;
}

/* Sends the region over and over, and then fills the other side's window with empty messages. */
static void *stream_out(void *arg)
{
	struct side *s = arg;
	uint64_t start = gpudx_now();

	for (s->count = 0;
	     s->count * s->size < FABRIC_REGION_BYTES || gpudx_now() - start < run_ns() / 2;
	     s->count++) {
		if (s->count >= WINDOW)
			complete(s);
		MUST(fi_send, s->ep, piece(s, s->count), s->size, NULL, 0, NULL);
	}
	for (unsigned i = 0; i < WINDOW; i++)
		MUST(fi_send, s->ep, s->region, 0, NULL, 0, NULL);
	for (unsigned i = 0; i < 2 * WINDOW; i++)
		complete(s);
	return NULL;
}

static void *stream_in(void *arg)
{
	struct side *s = arg;
	uint64_t posted = 0, start = 0;

	for (; posted < WINDOW; posted++)
		MUST(fi_recv, s->ep, piece(s, posted), s->size, NULL, 0, NULL);
	for (s->count = 0; complete(s); s->count++) {
		start = start ? start : gpudx_now();
		MUST(fi_recv, s->ep, piece(s, posted++), s->size, NULL, 0, NULL);
	}
	s->took_ns = gpudx_now() - start;
	for (unsigned i = 1; i < WINDOW; i++)
		complete(s);
	return NULL;
}

static void *serve(void *arg)
{
	struct side *s = arg;
	uint64_t start = gpudx_now(), ball = 0, back;

	for (s->count = 0; !(ball & PONG_LAST);) {
		ball = ++s->count | (gpudx_now() - start > run_ns() / 2 ? PONG_LAST : 0);
		MUST(fi_inject, s->ep, &ball, sizeof(ball), 0);
		MUST(fi_recv, s->ep, &back, sizeof(back), NULL, 0, NULL);
		if (complete(s) != sizeof(back) || back != ball)
			fail("bare libfabric returned the wrong message");
	}
	s->took_ns = gpudx_now() - start;
	return NULL;
}

static void *answer(void *arg)
{
	const struct side *s = arg;

	for (uint64_t ball = 0; !(ball & PONG_LAST);) {
		MUST(fi_recv, s->ep, &ball, sizeof(ball), NULL, 0, NULL);
		complete(s);
		MUST(fi_inject, s->ep, &ball, sizeof(ball), 0);
	}
	return NULL;
}

static void run_sides(struct side sides[2], void *(*first)(void *), void *(*second)(void *))
{
	pthread_t other = thread_start(FABRIC_SEAT(1), second, &sides[1]);

	thread_join(thread_start(FABRIC_SEAT(0), first, &sides[0]));
	thread_join(other);
}

static double measure_stream(struct side sides[2], size_t size)
{
	sides[0].size = sides[1].size = size;
	memset(sides[1].region, 0, FABRIC_REGION_BYTES);
	run_sides(sides, stream_out, stream_in);
	if (memcmp(sides[0].region, sides[1].region, FABRIC_REGION_BYTES) != 0)
		fail("bare libfabric delivered the wrong bytes");
	/* The clock started after the first. */
	return 8 * (double)((sides[1].count - 1) * size) / (double)sides[1].took_ns;
}

void bare_fabric_measure(struct series *bandwidth, struct series *latency)
{
	static const char *const providers[] = { "net", "tcp" };
	struct side sides[2] = { { .region = must_alloc(FABRIC_REGION_BYTES) },
				 { .region = must_alloc(FABRIC_REGION_BYTES) } };
	double fastest = NAN, quickest = NAN;

	fabric_fill((uint64_t *)sides[0].region, 0);
	for (size_t i = 0; i < ARRAY_SIZE(providers); i++) {
		if (!connect_sides(sides, providers[i]))
			continue;
		for (size_t size = 256 * KiB; size <= FABRIC_REGION_BYTES / WINDOW; size *= 4)
			fastest = fmax(fastest, measure_stream(sides, size));
		run_sides(sides, serve, answer);
		quickest = fmin(quickest, (double)sides[0].took_ns / 2e3 / (double)sides[0].count);
		close_side(&sides[0]);
		close_side(&sides[1]);
	}
	series_add(bandwidth, fastest);
	series_add(latency, quickest);
	free(sides[0].region);
	free(sides[1].region);
}

#endif
