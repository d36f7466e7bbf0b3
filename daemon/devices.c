/* Which devices there are, and which workers serve each. */
#include <assert.h>
#include <stdio.h>

#include "daemon/daemon.h"
#include "daemon/log.h"
#include "daemon/worker.h"
#include "drivers/plugin.h"

static_assert(DEVICE_SLOTS >= MAX_DEVICES + 8, "room for the default devices too");

/* Loads its driver if need be, but does not describe it. */
static int device_from_config(const struct config_device *configured, struct device *ret,
			      struct error *error)
{
	*ret = (struct device){ .settings = configured->settings };
	snprintf(ret->name, sizeof(ret->name), "%s", configured->name);
	snprintf(ret->interface, sizeof(ret->interface), "%s", configured->interface);
	ret->doorbell = doorbell_parse(device_setting(ret, DOORBELL_KEY));
	return driver_find(configured->driver, &ret->driver, error);
}

static int find_driver(const char *name, struct driver_syntax *ret, struct error *error)
{
	const struct driver *driver;

	if (driver_find(name, &driver, error) < 0)
		return error_result(error);
	*ret = (struct driver_syntax){ driver->keys, driver->owns_interface };
	return 0;
}

static int check_device(const struct config_device *configured, struct error *error)
{
	struct device device;

	if (device_from_config(configured, &device, error) < 0)
		return error_result(error);
	return device.driver->check ? device.driver->check(&device, error) : 0;
}

const struct config_host daemon_host = {
	.drivers = driver_names,
	.find_driver = find_driver,
	.check_device = check_device,
};

/* `device` is NULL for the workers of the default devices. */
static int plan(const struct daemon *daemon, const struct config_device *device,
		const struct config_workers *workers, struct worker_plan *ret, struct error *error)
{
	cpu_set_t allowed;
	struct worker_request request = { workers, device ? device->name : NULL, NO_NODE,
					  &allowed };

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return fail_errno(error, "cannot read this process's CPUs");
	if (device && *device->interface)
		request.node = topology_interface_node("/sys", device->interface);
	return topology_plan(&daemon->topology, &request, ret, error);
}

int devices_check(struct daemon *daemon, struct error *error)
{
	const struct config *config = daemon->config;
	struct worker_plan unused;
	int r;

	topology_read("/sys", &daemon->topology);
	r = plan(daemon, NULL, &config->workers, &unused, error);
	for (uint32_t i = 0; r == 0 && i < config->device_count; i++)
		r = plan(daemon, &config->devices[i], &config->devices[i].workers, &unused, error);
	return r;
}

/* Returns how many it started. */
static int start_workers(struct daemon *daemon, const struct config_device *device,
			 const struct config_workers *workers, struct error *error)
{
	struct worker_plan places = { 0 };
	int r = plan(daemon, device, workers, &places, error);

	if (r == 0 && daemon->worker_count + places.count > MAX_WORKERS)
		r = fail(error, EINVAL, "the daemon has at most %d workers in all", MAX_WORKERS);
	for (uint32_t i = 0; r == 0 && i < places.count; i++, daemon->worker_count++) {
		struct worker_slot *slot = &daemon->workers[daemon->worker_count];

		slot->node = places.places[i].node;
		r = worker_start(daemon->worker_count, &places.places[i].cpus, &slot->worker,
				 error);
	}
	return r < 0 ? r : (int)places.count;
}

/* If the other driver is missing too, the device keeps its own, whose queues then say why. */
static void hand_over(struct device *device)
{
	struct device next = *device;
	struct error why, error;
	const char *name = device->driver->hand_over(&next, &why);

	if (!name)
		return;
	if (driver_find(name, &next.driver, &error) < 0) {
		log_line(LOG_WARNING, "device %s: %s, and %s", device->name, why.message,
			 error.message);
		return;
	}
	snprintf(next.handed_over, sizeof(next.handed_over), "%.16s stands in for %.16s: %.140s",
		 name, device->driver->name, why.message);
	log_line(LOG_WARNING, "device %s: %s", device->name, next.handed_over);
	*device = next;
}

static void add(struct daemon *daemon, const struct device *device, int workers)
{
	struct device_slot *slot = &daemon->devices[daemon->device_count++];

	slot->device = *device;
	slot->device.log = log_line;
	if (device->driver->hand_over)
		hand_over(&slot->device);
	slot->device.driver->describe(&slot->device);
	slot->workers = &daemon->workers[daemon->worker_count - (unsigned)workers];
	slot->worker_count = (unsigned)workers;
	list_init(&slot->closing);
}

int devices_start(struct daemon *daemon, unsigned default_workers, struct error *error)
{
	const struct config *config = daemon->config;
	struct config_workers common = config->workers;
	int workers;

	topology_read("/sys", &daemon->topology);
	if (default_workers)
		common.count = default_workers;
	workers = start_workers(daemon, NULL, &common, error);
	for (const struct driver *const *d = drivers; workers > 0 && *d; d++) {
		struct device device = { .driver = *d };

		if (!(*d)->default_device)
			continue;
		snprintf(device.name, sizeof(device.name), "%s", (*d)->default_device);
		add(daemon, &device, workers);
	}

	for (uint32_t i = 0; workers > 0 && i < config->device_count; i++) {
		const struct config_device *configured = &config->devices[i];
		struct device device;

		if (device_from_config(configured, &device, error) < 0)
			return error_result(error);
		workers = start_workers(daemon, configured, &configured->workers, error);
		if (workers > 0)
			add(daemon, &device, workers);
	}
	return MIN(workers, 0);
}

void devices_stop(struct daemon *daemon)
{
	for (unsigned i = 0; i < daemon->worker_count; i++)
		worker_stop(daemon->workers[i].worker);
}

struct device_slot *device_for(struct daemon *daemon, const struct url *url,
			       enum direction direction)
{
	struct device_slot *fallback = NULL;

	for (struct device_slot *slot = daemon->devices;
	     slot < daemon->devices + daemon->device_count; slot++) {
		const struct driver *driver = slot->device.driver;

		if (!driver->scheme || strcmp(driver->scheme, url->scheme) != 0)
			continue;
		if (driver->default_device &&
		    strcmp(slot->device.name, driver->default_device) == 0)
			fallback = slot;
		else if (driver->claims(&slot->device, url, direction))
			return slot;
	}
	return fallback;
}

struct device_slot *device_named(struct daemon *daemon, const char *name)
{
	for (unsigned i = 0; i < daemon->device_count; i++)
		if (strcasecmp(daemon->devices[i].device.name, name) == 0)
			return &daemon->devices[i];
	return NULL;
}

struct worker_slot *device_worker(const struct daemon *daemon, const struct device_slot *device,
				  uint32_t near_cpu)
{
	int node = near_cpu && near_cpu <= CPU_SETSIZE
			   ? topology_cpu_node(&daemon->topology, near_cpu - 1)
			   : NO_NODE;
	struct worker_slot *best = device->workers;

	for (struct worker_slot *w = best + 1; w < device->workers + device->worker_count; w++) {
		bool near = w->node == node, best_near = best->node == node;

		if (near == best_near ? w->queues < best->queues : near)
			best = w;
	}
	return best;
}
