/* The connection to the daemon, and a thread that notices when it ends. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "client/client.h"
#include "client/thread.h"

static struct list tenants = { &tenants, &tenants };
static pthread_mutex_t tenants_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_tenants(void)
{
	pthread_mutex_lock(&tenants_lock);
}

static void unlock_tenants(void)
{
	pthread_mutex_unlock(&tenants_lock);
}

/* A child that kept the socket would keep a dead parent's ports and quota too. */
static void leave_to_parent(void)
{
	list_for_each(struct gpudx_tenant, t, &tenants, link)
		rpc_close(&t->rpc);
	list_init(&tenants);
	unlock_tenants();
}

static void watch_forks(void)
{
	pthread_atfork(lock_tenants, unlock_tenants, leave_to_parent);
}

int tenant_call(struct gpudx_tenant *t, Gpudx__V1__Request *request,
		Gpudx__V1__Reply__KindCase expected, Gpudx__V1__Reply **ret, struct wire_fds *fds)
{
	int r;

	pthread_mutex_lock(&t->rpc_lock);
	r = rpc_call(&t->rpc, request, expected, ret, fds, last_error());
	pthread_mutex_unlock(&t->rpc_lock);
	return r;
}

void tenant_give_back(struct gpudx_tenant *t, Gpudx__V1__Request__KindCase kind, uint64_t id)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Id body = GPUDX__V1__ID__INIT;
	struct error before = *last_error();

	body.id = id;
	request.kind_case = kind;
	request.close_queue = &body; /* in a union with the other ids */
	tenant_call(t, &request, GPUDX__V1__REPLY__KIND_DONE, NULL, NULL);
	*last_error() = before;
}

/* A kernel cannot see a socket close, and a dead daemon cannot write to a ring. So we do. */
static void *watch(void *tenant)
{
	struct gpudx_tenant *t = tenant;
	struct pollfd hang_up = { .fd = t->rpc.fd, .events = POLLRDHUP };
	int code;

	while (poll(&hang_up, 1, -1) <= 0)
		;
	pthread_mutex_lock(&t->rpc_lock);
	rpc_hung_up(&t->rpc);
	code = t->rpc.ended.code;
	pthread_mutex_unlock(&t->rpc_lock);

	pthread_mutex_lock(&t->lock);
	t->ended = code == ESHUTDOWN || code == ECONNABORTED || code == EACCES ? code : ECONNRESET;
	list_for_each(struct gpudx_queue, q, &t->queues, link)
		if (!q->file)
			queue_end(q, t->ended);
	pthread_mutex_unlock(&t->lock);
	return NULL;
}

static int say_hello(struct gpudx_tenant *t, const char *name)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Hello hello = GPUDX__V1__HELLO__INIT;

	hello.name = (ProtobufCBinaryData){ strnlen(name, 256), (uint8_t *)name };
	request.kind_case = GPUDX__V1__REQUEST__KIND_HELLO;
	request.hello = &hello;
	return tenant_call(t, &request, GPUDX__V1__REPLY__KIND_WELCOME, NULL, NULL);
}

/* A restart keeps a connection only once its hello has been heard. */
static int join(struct gpudx_tenant *t, const char *name)
{
	for (int tries = 1;; tries++) {
		uint64_t start = gpudx_now();
		int r = rpc_connect(&t->rpc, NULL, last_error());

		if (r == 0)
			r = say_hello(t, name);
		if (r != -ECONNRESET || tries == 16 || gpudx_now() - start > 10 * GPUDX_SECOND)
			return r;
		rpc_close(&t->rpc);
	}
}

int gpudx_connect(const char *name, struct gpudx_tenant **ret)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct gpudx_tenant *t = malloc(sizeof(*t));
	int r;

	if (!t)
		return fail_errno(last_error(), "cannot connect");
	*t = (struct gpudx_tenant){ .rma_lock = PTHREAD_MUTEX_INITIALIZER,
				    .rpc_lock = PTHREAD_MUTEX_INITIALIZER,
				    .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&t->queues);
	list_init(&t->regions);

	r = join(t, name ? name : program_invocation_short_name);
	if (r == 0)
		r = thread_start(&t->watcher, "gpudx-watch", watch, t, last_error());
	if (r < 0) {
		rpc_close(&t->rpc);
		free(t);
		return r;
	}
	pthread_once(&once, watch_forks);
	lock_tenants();
	list_append(&tenants, &t->link);
	unlock_tenants();
	*ret = t;
	return 0;
}

void gpudx_disconnect(struct gpudx_tenant *t)
{
	if (!t)
		return;
	/* One by one, so that the ports are free when this returns. */
	list_for_each(struct gpudx_queue, q, &t->queues, link)
		gpudx_queue_close(q);
	regions_destroy(t);

	shutdown(t->rpc.fd, SHUT_RDWR);
	pthread_join(t->watcher, NULL);
	lock_tenants();
	list_remove(&t->link);
	rpc_close(&t->rpc);
	unlock_tenants();
	free(t);
}
