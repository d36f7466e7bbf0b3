#include "daemon/tenant.h"

#include <inttypes.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "daemon/log.h"
#include "daemon/queue.h"
#include "daemon/region.h"
#include "daemon/requests.h"

#define MAX_CONNECTIONS 16384

static bool is_administrator(const struct tenant *t)
{
	return t->peer.uid == 0 || t->peer.uid == geteuid();
}

bool tenant_may_manage(const struct tenant *viewer, const struct tenant *t)
{
	return is_administrator(viewer) || viewer->peer.uid == t->peer.uid;
}

static void job_run(uv_work_t *work)
{
	struct tenant *t = work->data;

	t->job.result = t->job.run(t);
}

static void job_done(uv_work_t *work, int status)
{
	struct tenant *t = work->data;

	(void)status;
	t->job.done(t);
}

void tenant_start_job(struct tenant *t, int (*run)(struct tenant *), void (*done)(struct tenant *))
{
	uv_poll_stop(&t->readable);
	t->job.work.data = t;
	t->job.run = run;
	t->job.done = done;
	uv_queue_work(&t->daemon->loop, &t->job.work, job_run, job_done);
}

static int stop_holdings(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_stop(q, t->dropped);
	list_for_each(struct region, region, &t->regions, link)
		region_free(region);
	return 0;
}

static void on_closed(uv_handle_t *handle)
{
	struct tenant *t = handle->data;

	close(t->fd);
	if (t->evictor)
		tenant_reply_done(t->evictor);
	free(t);
}

static void forget(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_free(q);
	t->daemon->connection_count--;
	uv_close((uv_handle_t *)&t->readable, on_closed);
}

static void tear_down(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_unlist(q);
	if (t->usage.queues || t->usage.regions)
		tenant_start_job(t, stop_holdings, forget);
	else
		forget(t);
}

static int send_error(struct tenant *t, uint64_t serial, const struct error *error)
{
	Gpudx__V1__Error body = GPUDX__V1__ERROR__INIT;
	Gpudx__V1__Reply reply = REPLY(ERROR, error, &body);

	body.code = (uint32_t)error->code;
	body.message = (char *)error->message;
	reply.serial = serial;
	return wire_send(t->fd, &reply.base, NULL);
}

static void hang_up(struct tenant *t, int code)
{
	t->dropped = code;
	shutdown(t->fd, SHUT_RDWR);
	uv_poll_stop(&t->readable);
	list_remove(&t->connection_link);
	list_remove(&t->link);
	if (!t->request)
		tear_down(t);
}

void tenant_drop(struct tenant *t, int code, const char *format, ...)
{
	char why[sizeof(t->job.error.message)];
	struct error error;
	va_list args;

	if (t->dropped)
		return;
	va_start(args, format);
	vsnprintf(why, sizeof(why), format, args);
	va_end(args);
	error_set(&error, code, "%s", why);
	if (code != ESHUTDOWN)
		log_limited(LOG_NOTICE, "dropped tenant %" PRIu64 " '%s' (uid %u, pid %d): %s",
			    t->id, t->name, t->peer.uid, t->peer.pid, why);
	send_error(t, 0, &error);
	hang_up(t, code);
}

static void on_readable(uv_poll_t *handle, int status, int events);

static void finish_request(struct tenant *t, int sent)
{
	if (sent == -EPIPE || sent == -ECONNRESET)
		hang_up(t, ECONNRESET);
	else if (sent < 0)
		tenant_drop(t, EIO, "the daemon cannot send its reply: %s", strerror(-sent));

	gpudx__v1__request__free_unpacked(t->request, NULL);
	t->request = NULL;
	if (t->dropped)
		tear_down(t);
	else if (!uv_is_active((uv_handle_t *)&t->readable))
		uv_poll_start(&t->readable, UV_READABLE, on_readable);
}

void tenant_reply(struct tenant *t, Gpudx__V1__Reply *reply, const struct wire_fds *fds)
{
	reply->serial = t->request->serial;
	finish_request(t, t->dropped ? 0 : wire_send(t->fd, &reply->base, fds));
}

void tenant_reply_done(struct tenant *t)
{
	Gpudx__V1__Empty body = GPUDX__V1__EMPTY__INIT;

	tenant_reply(t, &REPLY(DONE, done, &body), NULL);
}

void tenant_reply_error(struct tenant *t, const struct error *error)
{
	finish_request(t, t->dropped ? 0 : send_error(t, t->request->serial, error));
}

/* Unread replies hold our memory and descriptors, so none may pile up. */
static bool has_unread_reply(const struct tenant *t)
{
	int bytes = 0;

	/* The kernel keeps one byte charged for a moment while it frees a reply that was read. */
	return ioctl(t->fd, SIOCOUTQ, &bytes) == 0 && bytes > 1;
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
	struct tenant *t = handle->data;
	ProtobufCMessage *message = NULL;
	int r = status;

	(void)events;
	if (r == 0)
		r = wire_recv(t->fd, &gpudx__v1__request__descriptor, &message, NULL);
	if (r == 0 && has_unread_reply(t)) {
		protobuf_c_message_free_unpacked(message, NULL);
		tenant_drop(t, EPROTO, "it sent a request before reading the last reply");
	} else if (r == 0) {
		t->request = (Gpudx__V1__Request *)message;
		request_handle(t);
	} else if (r == -EMSGSIZE) {
		tenant_drop(t, EPROTO, "its message is over 64 KiB");
	} else if (r == -EMFILE) {
		tenant_drop(t, EPROTO, "its message came with file descriptors");
	} else if (r == -EBADMSG) {
		tenant_drop(t, EPROTO, "its message is not a gpudx.v1.Request");
	} else if (r == -ENOMEM) {
		tenant_drop(t, EIO, "the daemon is out of memory");
	} else if (r != -EAGAIN) {
		hang_up(t, ECONNRESET);
	}
}

void tenant_accept(struct daemon *daemon, int fd)
{
	struct tenant *t = calloc(1, sizeof(*t));
	socklen_t size = sizeof(t->peer);

	if (!t || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &t->peer, &size) < 0 ||
	    uv_poll_init(&daemon->loop, &t->readable, fd) < 0) {
		close(fd);
		free(t);
		return;
	}
	t->daemon = daemon;
	t->fd = fd;
	t->since = gpudx_now();
	t->readable.data = t;
	list_init(&t->link);
	list_init(&t->queues);
	list_init(&t->regions);
	list_append(&daemon->connections, &t->connection_link);

	if (++daemon->connection_count > MAX_CONNECTIONS)
		tenant_drop(t, EUSERS, "the daemon has its %d connections", MAX_CONNECTIONS);
	else if (!is_administrator(t))
		tenant_drop(
			t, EACCES,
			"this daemon serves only root and uid %u, not uid %u: start a gpudxd of "
			"your own",
			geteuid(), t->peer.uid);
	else
		uv_poll_start(&t->readable, UV_READABLE, on_readable);
}
