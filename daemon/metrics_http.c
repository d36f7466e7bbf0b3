#include <microhttpd.h>

#include "common/address.h"
#include "daemon/log.h"
#include "daemon/metrics.h"

#define MAX_CONNECTIONS 32
#define IDLE_TIMEOUT_S 10

struct metrics {
	struct MHD_Daemon *http;
	char address[ADDRESS_TEXT_ROOM];
	uv_poll_t readable;
	uv_timer_t timeout;
	unsigned open_handles;
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, char *text,
			       size_t size, enum MHD_ResponseMemoryMode mode)
{
	struct MHD_Response *response = MHD_create_response_from_buffer(size, text, mode);
	enum MHD_Result result;

	if (!response) {
		if (mode == MHD_RESPMEM_MUST_FREE)
			free(text);
		return MHD_NO;
	}
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* NOLINTBEGIN(readability-non-const-parameter): libmicrohttpd's signature */
static enum MHD_Result on_request(void *daemon, struct MHD_Connection *connection, const char *url,
				  const char *method, const char *version, const char *upload,
				  size_t *upload_size, void **state)
/* NOLINTEND(readability-non-const-parameter) */
{
	static char hint[] = "GET /metrics\n";
	bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
	char *text = NULL;
	size_t size = 0;
	FILE *out;

	(void)version, (void)upload, (void)upload_size, (void)state;
	if (!reads || strcmp(url, "/metrics") != 0)
		return respond(connection, reads ? MHD_HTTP_NOT_FOUND : MHD_HTTP_METHOD_NOT_ALLOWED,
			       hint, strlen(hint), MHD_RESPMEM_PERSISTENT);

	out = open_memstream(&text, &size);
	if (!out)
		return MHD_NO;
	metrics_write(daemon, out);
	if (ferror(out) | fclose(out)) {
		free(text);
		return MHD_NO;
	}
	return respond(connection, MHD_HTTP_OK, text, size, MHD_RESPMEM_MUST_FREE);
}

static void on_timeout(uv_timer_t *timer)
{
	struct metrics *m = timer->data;
	MHD_UNSIGNED_LONG_LONG ms;

	MHD_run(m->http);
	/* Never 0, which libuv would run again before it polls anything else. */
	if (MHD_get_timeout(m->http, &ms) == MHD_YES)
		uv_timer_start(timer, on_timeout, MAX(ms, 1), 0);
	else
		uv_timer_stop(timer);
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
	struct metrics *m = handle->data;

	(void)status, (void)events;
	on_timeout(&m->timeout);
}

static int listen_at(const char *text, char bound[ADDRESS_TEXT_ROOM], struct error *error)
{
	struct gpudx_address address;
	autoclose int fd = -1;
	char spelled[URL_ROOM];
	union sockaddr_ip s;
	socklen_t length;
	struct url url;

	snprintf(spelled, sizeof(spelled), "http://%s", text);
	if (url_parse(spelled, &url, error) < 0 || url_resolve(&url, &address, error) < 0)
		return fail(error, EINVAL, "write the metrics address as 127.0.0.1:9574, not '%s'",
			    text);
	length = address_to_sockaddr(&address, &s);
	fd = socket(s.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &s.any, length) < 0 || listen(fd, MAX_CONNECTIONS) < 0 ||
	    getsockname(fd, &s.any, &length) < 0)
		return fail_errno(error, "cannot serve metrics at %s", text);
	address = address_from_sockaddr(&s);
	address_format(&address, bound);
	return take_fd(&fd);
}

int metrics_start(struct daemon *daemon, const char *address, struct error *error)
{
	autofree struct metrics *m = calloc(1, sizeof(*m));
	int fd = m ? listen_at(address, m->address, error) : fail_errno(error, "no metrics");

	if (fd < 0)
		return fd;
	m->http = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, daemon,
				   MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
				   MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_S,
				   MHD_OPTION_END);
	if (!m->http)
		return fail(error, EIO, "cannot start the metrics server");
	if (uv_poll_init(&daemon->loop, &m->readable,
			 MHD_get_daemon_info(m->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd) < 0) {
		MHD_stop_daemon(m->http);
		return fail(error, EIO, "cannot watch the metrics server");
	}

	uv_timer_init(&daemon->loop, &m->timeout);
	m->readable.data = m->timeout.data = m;
	m->open_handles = 2;
	uv_poll_start(&m->readable, UV_READABLE, on_readable);
	log_line(LOG_INFO, "metrics at http://%s/metrics", m->address);
	daemon->metrics = m;
	m = NULL;
	return 0;
}

static void on_closed(uv_handle_t *handle)
{
	struct metrics *m = handle->data;

	if (--m->open_handles == 0)
		free(m);
}

void metrics_stop(struct daemon *daemon)
{
	struct metrics *m = daemon->metrics;

	if (!m)
		return;
	uv_close((uv_handle_t *)&m->readable, on_closed);
	uv_close((uv_handle_t *)&m->timeout, on_closed);
	MHD_stop_daemon(m->http);
	daemon->metrics = NULL;
}

const char *metrics_address(const struct daemon *daemon)
{
	return daemon->metrics ? daemon->metrics->address : "";
}
