#include "drivers/plugin.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Only beside the daemon, never on a search path: first as installed, then as built. */
static int locate(const char *name, char path[PATH_MAX], struct error *error)
{
	static const char *const folders[] = { PLUGIN_FOLDER, "drivers" };
	char prefix[PATH_MAX / 2] = "";

	if (readlink("/proc/self/exe", prefix, sizeof(prefix) - 1) < 0)
		return fail_errno(error, "cannot read /proc/self/exe to find the driver '%s'",
				  name);
	for (int up = 0; up < 2 && strrchr(prefix, '/'); up++)
		*strrchr(prefix, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		snprintf(path, PATH_MAX, "%s/%s/%s.so", prefix, folders[i], name);
		if (access(path, F_OK) == 0)
			return 0;
	}
	return fail(error, ENOENT, "the driver '%s' is not installed: there is no %s/%s/%s.so",
		    name, prefix, folders[0], name);
}

/* A library that libfabric depends on takes over SIGTERM and others, merely by being loaded. */
static void *load_keeping_signals(const char *path)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sigaction actions[SIGSYS + 1];
	void *library;

	pthread_mutex_lock(&lock);
	for (int i = 1; i <= SIGSYS; i++)
		sigaction(i, NULL, &actions[i]);
	library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	for (int i = 1; i <= SIGSYS; i++)
		sigaction(i, &actions[i], NULL);
	pthread_mutex_unlock(&lock);
	return library;
}

int driver_find(const char *name, const struct driver **ret, struct error *error)
{
	const struct plugin *plugin;
	char path[PATH_MAX];
	void *library;

	for (const struct driver *const *d = drivers; *d; d++) {
		if (strcmp((*d)->name, name) == 0) {
			*ret = *d;
			return 0;
		}
	}
	if (locate(name, path, error) < 0)
		return error_result(error);
	library = load_keeping_signals(path);
	if (!library)
		return fail(error, ELIBACC, "cannot load the driver '%s': %s", name, dlerror());
	plugin = dlsym(library, "gpudx_plugin");
	if (!plugin || strcmp(plugin->version, GPUDX_VERSION) != 0) {
		dlclose(library);
		return fail(error, ELIBBAD, "%s is not a driver for gpudxd " GPUDX_VERSION, path);
	}
	*ret = plugin->driver;
	return 0;
}
