#include "daemon/tenant.h"

#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "daemon/metrics.h"
#include "daemon/queue.h"
#include "daemon/region.h"
#include "daemon/requests.h"
#include "daemon/rma/rma.h"
#include "daemon/untrusted.h"
#include "daemon/user.h"

#define LINGER_MS 200
#define MAX_CONNECTIONS 16384 /* an administrator gets in all the same */

static int stop_holdings(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_stop(q, t->dropped);
	list_for_each(struct region, region, &t->regions, link)
		region_release(region);
	fdstore_forget(&t->record.kept);
	fdstore_forget(&t->kept_connection);
	if (!list_empty(&t->queues))
		fdstore_settle();
	return 0;
}

/* Unread replies hold our memory and descriptors, so none may pile up. */
static bool has_unread_reply(const struct tenant *t)
{
	int bytes = 0;

	/* The kernel keeps one byte charged for a moment while it frees a reply that was read. */
	return ioctl(t->fd, SIOCOUTQ, &bytes) == 0 && bytes > 1;
}

static void on_closed(uv_handle_t *handle)
{
	struct tenant *t = handle->data;

	untrusted_close(&t->fd);
	user_put(t->user);
	t->daemon->connection_count--;
	free(t);
}

/* Descriptors in flight count against the daemon's limit: until read, they cost a connection. */
static void on_linger(uv_timer_t *timer)
{
	if (!has_unread_reply(timer->data))
		uv_close((uv_handle_t *)timer, on_closed);
}

static void on_unwatched(uv_handle_t *handle)
{
	struct tenant *t = handle->data, *evictor = t->evictor;

	if (t->left_reply_unread && has_unread_reply(t)) {
		uv_timer_init(&t->daemon->loop, &t->linger);
		t->linger.data = t;
		uv_timer_start(&t->linger, on_linger, LINGER_MS, LINGER_MS);
		uv_unref((uv_handle_t *)&t->linger);
	} else {
		on_closed(handle);
	}
	if (evictor)
		tenant_reply_done(evictor);
}

static void forget(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_free(q);
	list_for_each(struct region, region, &t->regions, link)
		region_free(region);
	record_free(&t->record);
	uv_close((uv_handle_t *)&t->readable, on_unwatched);
}

static void tear_down(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		queue_unlist(q);
	if (t->used[RULE_QUEUES] || t->region_count || t->kept_connection.kind)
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
	if (!t->request && !t->is_sweeping)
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
	/* A refusal by policy is in the log already. */
	if (code != ESHUTDOWN && code != EACCES && code != EDQUOT)
		log_limited(LOG_NOTICE, LOG_SUBJECT(t), "dropped: %s", why);
	t->left_reply_unread = t->sent_fds && has_unread_reply(t);
	send_error(t, 0, &error);
	hang_up(t, code);
}

static void on_readable(uv_poll_t *handle, int status, int events);

void tenant_listen(struct tenant *t)
{
	if (t->daemon->leaving)
		uv_poll_stop(&t->readable);
	else if (!uv_is_active((uv_handle_t *)&t->readable) &&
		 !watch_readable(&t->readable, t->fd, on_readable))
		tenant_drop(t, EIO, "the daemon has no room to watch this connection");
}

static int sweep(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->rma && __atomic_load_n(&q->task.ended, __ATOMIC_RELAXED))
			rma_cut_off(q->rma);
	return 0;
}

static void swept(struct tenant *t);

/* With no request or job in hand. */
static void carry_on(struct tenant *t)
{
	t->is_sweeping = t->wants_sweep && !t->dropped;
	t->wants_sweep = false;
	if (t->dropped)
		tear_down(t);
	else if (t->is_sweeping)
		tenant_start_job(t, sweep, swept);
	else
		tenant_listen(t);
}

static void swept(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->rma)
			rma_charge(q->rma);
	carry_on(t);
}

void tenant_sweep(struct tenant *t)
{
	t->wants_sweep = true;
	if (!t->request && !t->is_sweeping && !t->dropped)
		carry_on(t);
}

static void finish_request(struct tenant *t, int sent)
{
	t->live->in_hand = 0;
	metrics_note_request(t->daemon, gpudx_now() - t->request_since);
	if (sent == -EPIPE || sent == -ECONNRESET)
		hang_up(t, ECONNRESET);
	else if (sent < 0)
		tenant_drop(t, EIO, "the daemon cannot send its reply: %s", strerror(-sent));

	gpudx__v1__request__free_unpacked(t->request, NULL);
	t->request = NULL;
	carry_on(t);
}

void tenant_reply(struct tenant *t, Gpudx__V1__Reply *reply, const struct wire_fds *fds)
{
	reply->serial = t->request->serial;
	t->sent_fds = fds;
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

void tenant_ask_again(struct tenant *t)
{
	struct error error;
	int waiting = 0;

	/* A reply that waits to be read is the answer; a request that waits was never read. */
	if (t->live->in_hand && !has_unread_reply(t) && ioctl(t->fd, SIOCINQ, &waiting) == 0 &&
	    !waiting) {
		error_set(&error, ERESTART, "the daemon restarted: send the request again");
		send_error(t, t->live->in_hand, &error);
	}
	t->live->in_hand = 0;
}

static void take_request(struct tenant *t, Gpudx__V1__Request *request)
{
	t->request = request;
	t->request_since = gpudx_now();
	t->live->in_hand = t->live->serial = request->serial;
	t->may_repeat = t->just_restored;
	t->just_restored = false;
	request_handle(t);
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
	struct tenant *t = handle->data;
	ProtobufCMessage *message = NULL;
	int r = status;

	(void)events;
	t->live->in_hand = t->live->serial + 1;
	if (r == 0 && untrusted_has_descriptors(t->fd, &(size_t){ 0 }))
		r = -EMFILE;
	if (r == 0)
		r = wire_recv(t->fd, &gpudx__v1__request__descriptor, &message, NULL);
	/* After a restart, the unread one may be what tenant_ask_again() sent needlessly. */
	if (r == 0 && (t->just_restored || !has_unread_reply(t))) {
		take_request(t, (Gpudx__V1__Request *)message);
		return;
	}

	t->live->in_hand = 0;
	protobuf_c_message_free_unpacked(message, NULL);
	if (r == 0)
		tenant_drop(t, EPROTO, "it sent a request before reading the last reply");
	else if (r == -EMSGSIZE)
		tenant_drop(t, EPROTO, "its message is over 64 KiB");
	else if (r == -EMFILE)
		tenant_drop(t, EPROTO, "its message came with file descriptors");
	else if (r == -EBADMSG)
		tenant_drop(t, EPROTO, "its message is not a gpudx.v1.Request");
	else if (r == -ENOMEM)
		tenant_drop(t, EIO, "the daemon is out of memory");
	else if (r != -EAGAIN) {
		t->left_reply_unread = t->sent_fds;
		hang_up(t, ECONNRESET);
	}
}

struct tenant *tenant_new(struct daemon *daemon, int fd)
{
	struct tenant *t = calloc(1, sizeof(*t));
	socklen_t size = sizeof(t->peer);
	struct error error;

	if (t) {
		t->daemon = daemon;
		t->fd = fd;
		if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &t->peer, &size) == 0 &&
		    tenant_resolve_policy(t, &error) == 0)
			t->user = user_get(daemon, t->peer.uid);
	}
	if (!t || !t->user || uv_poll_init(&daemon->loop, &t->readable, fd) < 0) {
		if (t && t->user)
			user_put(t->user);
		close(fd);
		free(t);
		return NULL;
	}
	untrusted_guard(fd);
	t->since = gpudx_now();
	t->live = &t->unrecorded;
	t->readable.data = t;
	list_init(&t->link);
	list_init(&t->queues);
	list_init(&t->regions);
	list_append(&daemon->connections, &t->connection_link);
	daemon->connection_count++;
	return t;
}

void tenant_accept(struct daemon *daemon, int fd)
{
	struct tenant *t = tenant_new(daemon, fd);
	struct error error;
	int r;

	if (!t)
		return;
	r = tenant_judged(t, RULE_ADMISSION, policy_check_admission(&t->policy, &error), &error);
	/* This one is among the user's already. */
	if (!r)
		r = tenant_judged(t, RULE_CONNECTIONS,
				  policy_check_quota(&t->policy, RULE_CONNECTIONS,
						     t->user->used[RULE_CONNECTIONS] - 1, 1,
						     &error),
				  &error);
	if (!r && daemon->connection_count > MAX_CONNECTIONS && !t->policy.administrator)
		r = fail(&error, EUSERS, "the daemon has its %d connections", MAX_CONNECTIONS);
	if (r)
		tenant_drop(t, -r, "%s", error.message);
	else
		tenant_listen(t);
}
