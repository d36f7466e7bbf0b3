#include "daemon/listener.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/log.h"
#include "daemon/tenant.h"
#include "daemon/untrusted.h"
#include "proto/rpc.h"

#define RETRY_MS 100

struct listener {
	struct daemon *daemon;
	int fd;
	struct sockaddr_un address; /* empty unless it is ours to remove */
	uv_poll_t readable;
	uv_timer_t retry;
	unsigned open_handles;
};

static int default_path(char path[SOCKET_PATH_ROOM + 16], struct error *error)
{
	char folder[SOCKET_PATH_ROOM] = "/run/gpudx";
	struct stat st;

	if (geteuid() != 0)
		rpc_private_folder(folder);
	if ((mkdir(folder, 0755) < 0 && errno != EEXIST) || lstat(folder, &st) < 0)
		return fail_errno(error, "cannot make %s", folder);
	if (!S_ISDIR(st.st_mode) || st.st_uid != geteuid())
		return fail(error, EACCES, "%s is not this user's folder: pass --socket", folder);
	snprintf(path, SOCKET_PATH_ROOM + 16, "%s/gpudxd.sock", folder);
	return 0;
}

/* Removes a socket that a dead daemon left, and nothing else. */
static int clear_the_way(const struct sockaddr_un *address, struct error *error)
{
	autoclose int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	const char *path = address->sun_path;
	struct stat st;

	if (probe < 0)
		return fail_errno(error, "cannot make a socket");
	if (lstat(path, &st) < 0)
		return 0;
	if (!S_ISSOCK(st.st_mode))
		return fail(error, EEXIST, "%s is not a socket: pass another path to --socket",
			    path);
	if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
	    errno != ECONNREFUSED)
		return fail(error, EADDRINUSE,
			    "a daemon already listens at %s: stop it, or pass another path to "
			    "--socket",
			    path);
	return unlink(path) < 0 ? fail_errno(error, "cannot remove the stale %s", path) : 0;
}

static int listen_at(const char *path, struct sockaddr_un *address, struct error *error)
{
	autoclose int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int r;

	if (fd < 0)
		return fail_errno(error, "cannot make a socket");
	if (strlen(path) >= sizeof(address->sun_path))
		return fail(error, ENAMETOOLONG, "a socket's path has at most %zu bytes: %s",
			    sizeof(address->sun_path) - 1, path);
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path, path, strlen(path));
	r = clear_the_way(address, error);
	if (r < 0)
		return r;

	/* Anyone may connect, so that those whom we do not serve can be told why. */
	untrusted_guard(fd);
	if (bind(fd, (struct sockaddr *)address, sizeof(*address)) < 0 || chmod(path, 0666) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return fail_errno(error, "cannot listen at %s", path);
	return take_fd(&fd);
}

static void on_readable(uv_poll_t *handle, int status, int events);

static void on_retry(uv_timer_t *timer)
{
	struct listener *l = timer->data;

	if (!watch_readable(&l->readable, l->fd, on_readable))
		uv_timer_start(&l->retry, on_retry, RETRY_MS, 0);
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
	struct listener *l = handle->data;
	int fd = accept4(l->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	(void)status;
	(void)events;
	if (fd >= 0) {
		tenant_accept(l->daemon, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
		/* The connection stays pending, and would wake us without pause. */
		log_limited(LOG_WARNING, NULL, "cannot accept a connection: %s", strerror(errno));
		uv_poll_stop(&l->readable);
		uv_timer_start(&l->retry, on_retry, RETRY_MS, 0);
	}
}

/* systemd's socket, else the last daemon's, else a new one. */
static int find_socket(struct listener *l, const char *path, struct error *error)
{
	char fallback[SOCKET_PATH_ROOM + 16];
	autoclose int fd = fdstore_take_activated();
	struct kept kept = { 0 };

	if (fd < 0)
		fd = fdstore_take(&kept, KEPT_LISTENER, 1);
	if (fd >= 0) {
		untrusted_guard(fd);
		return take_fd(&fd);
	}

	if (!path)
		path = getenv("GPUDX_SOCKET");
	if (!path || !*path) {
		if (default_path(fallback, error) < 0)
			return error_result(error);
		path = fallback;
	}
	fd = listen_at(path, &l->address, error);
	if (fd < 0 || fdstore_put(&kept, KEPT_LISTENER, 1, fd, error) < 0)
		return error_result(error);
	if (kept.kind)
		l->address.sun_path[0] = '\0';
	log_line(LOG_INFO, "listening at %s", path);
	return take_fd(&fd);
}

int listener_start(struct daemon *daemon, const char *path, struct error *error)
{
	autofree struct listener *l = calloc(1, sizeof(*l));
	int r;

	if (!l)
		return fail_errno(error, "cannot listen");
	l->fd = find_socket(l, path, error);
	if (l->fd < 0)
		return l->fd;
	r = uv_poll_init(&daemon->loop, &l->readable, l->fd);
	if (r < 0) {
		close(l->fd);
		return fail(error, -r, "cannot watch the control socket: %s", uv_strerror(r));
	}

	uv_timer_init(&daemon->loop, &l->retry);
	l->daemon = daemon;
	l->readable.data = l->retry.data = l;
	l->open_handles = 2;
	on_retry(&l->retry);
	daemon->listener = l;
	l = NULL;
	return 0;
}

static void on_closed(uv_handle_t *handle)
{
	struct listener *l = handle->data;

	if (--l->open_handles == 0)
		free(l);
}

void listener_stop(struct daemon *daemon)
{
	struct listener *l = daemon->listener;

	if (!l)
		return;
	if (*l->address.sun_path)
		unlink(l->address.sun_path);
	uv_close((uv_handle_t *)&l->readable, on_closed);
	uv_close((uv_handle_t *)&l->retry, on_closed);
	close(l->fd);
	daemon->listener = NULL;
}
