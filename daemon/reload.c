#include "daemon/reload.h"

#include "daemon/queue.h"
#include "daemon/service.h"
#include "daemon/user.h"
#include "drivers/plugin.h"

#define MAX_DRIVERS 16

struct reload {
	uv_work_t work;
	struct daemon *daemon;
	struct tenant *asker;
	uint64_t number;
	struct config *config; /* NULL if it is bad */
	struct error error;
};

static int find_keys(const char *name, const struct driver_key **ret, struct error *error)
{
	const struct driver *driver;

	if (driver_find(name, &driver, error) < 0)
		return error_result(error);
	*ret = driver->keys;
	return 0;
}

static int check_device(const struct config_device *configured, struct error *error)
{
	struct device device;

	if (device_from_config(configured, &device, error) < 0)
		return error_result(error);
	return device.driver->check ? device.driver->check(&device, error) : 0;
}

int reload_read(const char *path, struct config **ret, struct error *error)
{
	const char *names[MAX_DRIVERS + 1] = { 0 };
	struct config_host host = { .drivers = names,
				    .find_keys = find_keys,
				    .check_device = check_device };
	size_t count = 0;

	for (size_t i = 0; drivers[i] && count < MAX_DRIVERS; i++)
		names[count++] = drivers[i]->name;
	for (size_t i = 0; plugin_names[i] && count < MAX_DRIVERS; i++)
		names[count++] = plugin_names[i];
	return config_load(path, &host, ret, error);
}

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

	if (reload_read(r->daemon->first_config->path, &r->config, &r->error) < 0)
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
