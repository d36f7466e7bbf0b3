#include "daemon/service.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "daemon/log.h"
#include "daemon/tenant.h"
#include "daemon/worker.h"

#define STATUS_MS 5000

static uv_timer_t timer;
static bool stopping;

static void tell(const struct daemon *daemon, const char *news)
{
	uint64_t tenants = 0, queues = 0;

	list_for_each(struct tenant, t, &daemon->tenants, link) {
		tenants++;
		queues += t->used[RULE_QUEUES];
	}
	sd_notifyf(false, "%sSTATUS=Tenants: %" PRIu64 ", queues: %" PRIu64 "%s", news, tenants,
		   queues, daemon->stats.reload_failed ? "; the last reload failed" : "");
}

static void on_tick(uv_timer_t *handle)
{
	struct daemon *daemon = handle->data;
	bool healthy = true;

	for (unsigned i = 0; i < daemon->worker_count; i++) {
		struct worker_slot *slot = &daemon->workers[i];
		bool stuck = !worker_check(slot->worker);

		if (stuck && !slot->stuck)
			log_line(LOG_ERR, "worker %u does not answer", i);
		slot->stuck = stuck;
		healthy &= !stuck;
	}
	/* Without a watchdog a ping is ignored, so our life need not hang on knowing of one. */
	tell(daemon, healthy ? "WATCHDOG=1\n" : "");
}

void service_start(struct daemon *daemon)
{
	uint64_t us = 0, ms = STATUS_MS;

	if (!getenv("NOTIFY_SOCKET"))
		return;
	if (sd_watchdog_enabled(false, &us) > 0)
		ms = MIN(MAX(us / 4000, 1), STATUS_MS);
	uv_timer_init(&daemon->loop, &timer);
	timer.data = daemon;
	uv_timer_start(&timer, on_tick, ms, ms);
	uv_unref((uv_handle_t *)&timer);
	service_ready(daemon);
}

void service_ready(const struct daemon *daemon)
{
	if (!stopping)
		tell(daemon, "READY=1\n");
}

void service_reloading(void)
{
	if (!stopping)
		sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, gpudx_now() / 1000);
}

void service_stopping(void)
{
	stopping = true;
	sd_notify(false, "STOPPING=1");
}
