#include "daemon/config/host.h"

#include <grp.h>
#include <pwd.h>

#include "common/file.h"
#include "daemon/config/values.h"

#define LARGEST_ENTRY (16 * MiB) /* a group's holds the names of its members */

static int find(const char *name, bool is_group, id_t *ret)
{
	int r = ERANGE;

	for (size_t room = 4 * KiB; r == ERANGE && room <= LARGEST_ENTRY; room *= 4) {
		autofree char *buffer = malloc(room);
		struct passwd user, *found_user = NULL;
		struct group group, *found_group = NULL;

		if (!buffer)
			return -ENOMEM;
		r = is_group ? getgrnam_r(name, &group, buffer, room, &found_group)
			     : getpwnam_r(name, &user, buffer, room, &found_user);
		if (found_user || found_group) {
			*ret = found_group ? found_group->gr_gid : found_user->pw_uid;
			return 0;
		}
	}
	return r ? -r : -ENOENT;
}

static int find_user(const char *name, id_t *ret)
{
	return find(name, false, ret);
}

static int find_group(const char *name, id_t *ret)
{
	return find(name, true, ret);
}

static struct port_range picked_ports(void)
{
	struct port_range range = { 32768, 60999 }; /* the kernel's default */
	struct error ignored;
	char text[32] = "";

	/* The file reads "FIRST\tLAST\n". */
	if (file_read("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof(text) - 2) > 0) {
		*strchrnul(text, '\t') = '-';
		*strchrnul(text, '\n') = '\0';
		value_ports(text, &range, &ignored);
	}
	return range;
}

void host_complete(struct config_host *host)
{
	if (!host->find_user)
		host->find_user = find_user;
	if (!host->find_group)
		host->find_group = find_group;
	if (!host->picked_ports.last)
		host->picked_ports = picked_ports();
}
