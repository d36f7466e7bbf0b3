#include "drivers/dpdk/memif.h"

#include <rte_kvargs.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/util.h"

#define PORT_PREFIX "net_memif"
#define DEFAULT_SOCKET "/run/memif.sock"

static void remove_if_stale(const char *path)
{
	autoclose int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat st;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (fd >= 0 && lstat(address.sun_path, &st) == 0 && S_ISSOCK(st.st_mode) &&
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 && errno == ECONNREFUSED)
		unlink(address.sun_path);
}

void memif_remove_stale_socket(const char *devargs)
{
	const char *keys = strchr(devargs, ','), *path;
	struct rte_kvargs *list;

	if (strncmp(devargs, PORT_PREFIX, strlen(PORT_PREFIX)) != 0 || !keys)
		return;
	list = rte_kvargs_parse(keys + 1, NULL);
	path = rte_kvargs_get(list, "socket");
	if (rte_kvargs_get_with_value(list, "role", "server") &&
	    rte_kvargs_get_with_value(list, "socket-abstract", "no"))
		remove_if_stale(path ? path : DEFAULT_SOCKET);
	rte_kvargs_free(list);
}
