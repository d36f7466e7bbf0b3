/* The mlx5 driver: RMA on ConnectX and BlueField NICs, whose queues kernels can post to. */
#include <stdio.h>
#include <sys/mman.h>

#include "drivers/mlx5/dpa/dpa.h"

#define SCRATCH_BYTES (sizeof(uint64_t) << LANE_ENTRY_BITS)
#define AWAIT_NS 1000000 /* for a completion, before the worker may park the queue */

static const struct driver_key keys[] = {
	VERBS_PORT_KEYS,
	{ DOORBELL_KEY, doorbell_check },
	{ NULL, NULL },
};

static void describe(struct device *device)
{
	const char *name = device_setting(device, "rdma_device");

	if (!name)
		name = *device->interface ? device->interface : "the first active port";
	snprintf(device->description, sizeof(device->description), "ConnectX queues, on %s", name);
}

/* A DPA's memory counts as the host's, so that a quota bounds it. */
static struct rma_cost cost(const struct device *device)
{
	uint64_t queue = sizeof(struct mlx5_queue) + SCRATCH_BYTES;
	uint64_t peer = sizeof(struct mlx5_peer) + sizeof(struct link_memory);

	if (device->doorbell == DOORBELL_DPA) {
		queue += sizeof(struct dpa_thread) + sizeof(struct dpa_mailbox);
		peer += DPA_LINK_BYTES;
	}
	return (struct rma_cost){ round_up(queue, 256 * KiB), round_up(peer, 64 * KiB) };
}

void queue_explain(struct rma_queue *q, const char *what, const char *cause)
{
	size_t at = strlen(q->why);

	snprintf(q->why + at, sizeof(q->why) - at, "%s%s: %s", at ? "; " : "", what, cause);
}

struct gpudx_raw_geometry queue_geometry(const struct mlx5_queue *m, uint32_t qp_number,
					 uint8_t entry_bits)
{
	return (struct gpudx_raw_geometry){
		.scratch_address = m->scratch_registration.address,
		.scratch_key = m->scratch_registration.mr->lkey,
		.number = qp_number,
		.max_size = 1U << m->nic.caps.message_bits,
		.max_batch = 1U << entry_bits,
		.entry_bytes = GPUDX_MLX5_ENTRY_BYTES,
		.completion_bytes = GPUDX_MLX5_ENTRY_BYTES,
		.max_inline = sizeof(uint64_t),
		.entry_bits = entry_bits,
		.completion_bits = entry_bits,
	};
}

/* Completions raise no event, so a queue that expects one stays busy for a while. */
static bool progress(struct rma_backend *backend)
{
	struct mlx5_queue *m = CONTAINER_OF(backend, struct mlx5_queue, backend.calls);
	bool has_reaped = m->reap(backend);
	uint64_t now = gpudx_now();

	if (now - m->watched_at >= mlx5_backend_period(&m->backend)) {
		mlx5_backend_watch(&m->backend, now - m->watched_at);
		m->watched_at = now;
	}
	if (has_reaped || !m->q->proxy.unfinished)
		m->busy_at = 0;
	else if (!m->busy_at)
		m->busy_at = now;
	return has_reaped || (m->busy_at && now - m->busy_at < AWAIT_NS);
}

bool queue_wait(struct mlx5_queue *m, uint64_t deadline)
{
	if (m->dpa)
		dpa_wait(m);
	else if (!progress(&m->backend.calls))
		usleep(50);
	return gpudx_now() < deadline;
}

void queue_greet(struct mlx5_queue *m, struct mlx5_link *link, enum mlx5_greeting greeting)
{
	if (m->dpa)
		dpa_greet(m, link, greeting);
	else
		mlx5_link_greet(&m->backend, link, greeting);
}

void queue_end_link(struct mlx5_queue *m, struct mlx5_link *link, enum rma_fault why)
{
	if (m->dpa)
		dpa_end_link(m, link, why);
	else
		mlx5_link_end(&m->backend, link, why);
}

static void queue_close(struct rma_queue *q)
{
	struct mlx5_queue *m = q->state;

	dpa_close(m);
	verbs_deregister(&m->scratch_registration);
	mlx5_nic_close(&m->nic);
	if (m->scratch)
		munmap(m->scratch, SCRATCH_BYTES);
	free(m);
	q->state = NULL;
}

static int make_scratch(struct mlx5_queue *m, struct error *error)
{
	void *pages = mmap(NULL, SCRATCH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (pages == MAP_FAILED)
		return fail(error, ENOMEM, "the daemon is out of memory");
	m->scratch = pages;
	return verbs_register(&m->nic.port, pages, SCRATCH_BYTES, IBV_ACCESS_LOCAL_WRITE,
			      &m->scratch_registration, error);
}

static void choose_doorbell(struct mlx5_queue *m)
{
	const char *cause = NULL;
	struct error why;

	if (m->q->doorbell == DOORBELL_DPA && dpa_open(m, &why) < 0)
		cause = why.message;
	else if (m->q->doorbell == DOORBELL_GPU && !m->nic.common_page->uar->mmap_off)
		cause = "before Linux 5.7, no other process can map a doorbell";
	if (!cause)
		return;
	m->q->doorbell = DOORBELL_CPU;
	queue_explain(m->q, "a worker posts", cause);
}

static int queue_open(struct device *device, struct rma_queue *q, struct error *error)
{
	struct mlx5_queue *m = calloc(1, sizeof(*m));
	struct error why;

	if (!m)
		return fail(error, ENOMEM, "the daemon is out of memory");
	q->state = m;
	m->q = q;
	if (mlx5_nic_open(device, &m->nic, error) < 0 || make_scratch(m, error) < 0) {
		queue_close(q);
		return error_result(error);
	}
	mlx5_backend_start(&m->backend, &q->proxy, m->links, q->peer_timeout_ns);
	m->reap = m->backend.calls.progress;
	m->backend.calls.progress = progress;
	q->proxy.backend = &m->backend.calls;
	q->fd = -1;
	choose_doorbell(m);
	q->is_direct = verbs_may_reach_gpus(&m->nic.port, &why);
	if (!q->is_direct)
		queue_explain(q, "host regions only", why.message);
	return 0;
}

static const struct rma_driver rma = {
	.cost = cost,
	.open = queue_open,
	.close = queue_close,
	.offer = peer_offer,
	.connect = peer_connect,
	.disconnect = peer_disconnect,
	.attach = window_attach,
	.export = window_export,
	.import = window_import,
	.drop = window_drop,
	.raw = &lanes_driver,
};

const struct driver mlx5_driver = {
	.name = "mlx5",
	.keys = keys,
	.describe = describe,
	.rma = &rma,
};
