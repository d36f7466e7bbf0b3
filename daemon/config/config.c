#include "daemon/config/config.h"

#include "common/file.h"
#include "daemon/config/parser.h"

static struct config *config_new(const char *path)
{
	struct config *config = calloc(1, sizeof(*config));

	if (config && (config->path = strdup(path)))
		return config;
	free(config);
	return NULL;
}

struct config *config_default(void)
{
	return config_new("");
}

void config_free(struct config *config)
{
	if (!config)
		return;
	free(config->sections);
	free(config->path);
	free(config);
}

int config_parse(const char *name, const char *text, size_t size, const struct config_host *host,
		 struct config **ret, struct error *error)
{
	struct config *config;
	struct error cause;
	uint32_t line;

	if (size > CONFIG_MAX_BYTES)
		return fail(error, EINVAL, "%s: the file is over 1 MiB", path_tail(name));
	config = config_new(name);
	if (!config)
		return fail(error, ENOMEM, "%s: out of memory", path_tail(name));
	if (parser_run(text, size, host, config, &line, &cause) < 0) {
		config_free(config);
		return fail(error, cause.code, "%s:%u: %s", path_tail(name), line, cause.message);
	}
	*ret = config;
	return 0;
}

int config_load(const char *path, const struct config_host *host, struct config **ret,
		struct error *error)
{
	autofree char *text = malloc(CONFIG_MAX_BYTES + 1);
	ssize_t size = text ? file_read(path, text, CONFIG_MAX_BYTES + 1) : -ENOMEM;

	if (size >= 0)
		return config_parse(path, text, (size_t)size, host, ret, error);
	errno = (int)-size;
	return fail_errno(error, "cannot read %s", path_tail(path));
}

static bool same_workers(const struct config_workers *a, const struct config_workers *b)
{
	return a->count == b->count && CPU_EQUAL(&a->cpus, &b->cpus);
}

bool config_needs_restart(const struct config *running, const struct config *loaded)
{
	bool same = same_workers(&running->workers, &loaded->workers) &&
		    running->has_metrics == loaded->has_metrics &&
		    memcmp(&running->metrics, &loaded->metrics, sizeof(running->metrics)) == 0 &&
		    running->device_count == loaded->device_count;

	for (uint32_t i = 0; same && i < running->device_count; i++) {
		const struct config_device *a = &running->devices[i], *b = &loaded->devices[i];

		same = strcmp(a->name, b->name) == 0 && strcmp(a->driver, b->driver) == 0 &&
		       strcmp(a->interface, b->interface) == 0 &&
		       memcmp(&a->settings, &b->settings, sizeof(a->settings)) == 0 &&
		       same_workers(&a->workers, &b->workers);
	}
	return !same;
}
