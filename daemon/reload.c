#include "daemon/reload.h"

#include "daemon/queue.h"
#include "daemon/service.h"
#include "daemon/user.h"

struct reload {
	uv_work_t work;
	struct daemon *daemon;
	struct tenant *asker;
	uint64_t number;
	struct config *config; /* NULL if it is bad */
	struct error error;
};

static void apply(struct daemon *daemon, struct config *config)
{
	if (daemon->config != daemon->first_config)
		config_free(daemon->config);
	daemon->config = config;
	log_line(LOG_INFO, "reloaded %s%s", config->path,
		 config_needs_restart(daemon->first_config, config)
			 ? "; its [daemon] and [device] changes wait for a restart"
			 : "");

	list_for_each(struct tenant, t, &daemon->connections, connection_link) {
		struct error error;

		if (tenant_resolve_policy(t, &error) < 0 ||
		    tenant_judged(t, RULE_ADMISSION, policy_check_admission(&t->policy, &error),
				  &error) < 0)
			tenant_drop(t, EACCES, "%s", error.message);
	}
	list_for_each(struct queue, q, &daemon->queues, link)
		queue_apply_policy(q);
	users_restart_pace(daemon);
}

static void run(uv_work_t *work)
{
	struct reload *r = work->data;

	if (config_load(r->daemon->first_config->path, &daemon_host, &r->config, &r->error) < 0)
		r->config = NULL;
}

static void done(uv_work_t *work, int status)
{
	autofree struct reload *r = work->data;
	struct daemon *daemon = r->daemon;
	bool good = r->config;

	(void)status;
	if (!good)
		log_line(LOG_ERR, "%s; the old configuration stays", r->error.message);
	/* Of two at once, the one that began later has read the newer file. */
	if (r->number > daemon->reload_applied) {
		daemon->reload_applied = r->number;
		daemon->stats.reload_failed = !good;
		if (good)
			apply(daemon, r->config);
	} else {
		config_free(r->config);
	}
	service_ready(daemon);

	if (r->asker && good)
		tenant_reply_done(r->asker);
	else if (r->asker)
		tenant_reply_error(r->asker, &r->error);
}

void reload_start(struct daemon *daemon, struct tenant *asker)
{
	struct reload *r = *daemon->config->path ? calloc(1, sizeof(*r)) : NULL;
	struct error error;

	if (!r) {
		if (*daemon->config->path)
			error_set(&error, ENOMEM, "the daemon is out of memory");
		else
			error_set(&error, ENOENT, "nothing to reload: the daemon has no --config");
		log_limited(LOG_WARNING, NULL, "%s", error.message);
		if (asker)
			tenant_reply_error(asker, &error);
		return;
	}
	if (asker)
		uv_poll_stop(&asker->readable);
	*r = (struct reload){
		.work.data = r, .daemon = daemon, .asker = asker, .number = ++daemon->reloads_begun
	};
	service_reloading();
	uv_queue_work(&daemon->loop, &r->work, run, done);
}
