#include <dirent.h>
#include <fcntl.h>
#include <libflexio/flexio.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/models/flexio/model.h"
#include "tests/models/mlx5/connectx.h"
#include "tests/models/mlx5/device.h"

#define REQUIRE(condition, sentence)                                                               \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "FlexIO model: %s\n", sentence);                           \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

struct flexio_app {
	const char *program;
};

struct flexio_uar {
	uint32_t id;
};

struct flexio_window {
	struct ibv_pd *pd; /* NULL unless it exists */
	struct message opened[2];
	unsigned opened_count;
};

struct flexio_event_handler {
	struct flexio_process *process; /* NULL unless it exists */
	uint64_t argument;
	bool is_armed;
};

struct flexio_mkey {
	struct buffer *buffer;
	uint32_t id;
};

struct buffer {
	struct buffer *next;
	uint64_t address, size;
	unsigned keys;
	bool is_free;
};

struct flexio_process {
	struct flexio_app *app;
	struct flexio_uar uar;
	struct flexio_window window;
	struct flexio_event_handler handler;
	char *heap;
	int heap_fd, socket;
	uint32_t umem;
	struct buffer *buffers; /* the highest first */
	pid_t child;
	pthread_t server;
};

flexio_func_t gpudx_dpa_handler, gpudx_dpa_wake;

void gpudx_dpa_handler(void)
{
	REQUIRE(false, "the host called the handler's stub");
}

void gpudx_dpa_wake(void)
{
	REQUIRE(false, "the host called the RPC's stub");
}

static _Atomic uint64_t version_in_use;

flexio_status flexio_version_set(uint64_t version)
{
	version_in_use = version;
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_app_get(struct flexio_app_select_attr *attr, struct flexio_app **ret)
{
	static struct flexio_app app = { "GPUDX_FLEXIO_PROGRAM" };

	REQUIRE(version_in_use == FLEXIO_VER(25, 1, 0), "the version was not set first");
	REQUIRE(attr->ibv_ctx && strcmp(attr->app_name, "gpudx_dpa") == 0, "there is no such app");
	*ret = &app;
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_process_create(struct ibv_context *context, struct flexio_app *app,
				    const struct flexio_process_attr *attr,
				    struct flexio_process **ret)
{
	struct flexio_process *p;

	REQUIRE(attr->pd->context == context, "the protection domain is another context's");
	if (!getenv(app->program))
		return FLEXIO_STATUS_FAILED;
	p = *ret = calloc(1, sizeof(*p));
	REQUIRE(p, "there is no memory");
	p->app = app;
	p->heap_fd = memfd_create("dpa-heap", MFD_CLOEXEC);
	REQUIRE(ftruncate(p->heap_fd, HEAP_BYTES) == 0, "there is no heap");
	p->heap = mmap(NULL, HEAP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, p->heap_fd, 0);
	REQUIRE(p->heap != MAP_FAILED, "the heap cannot be mapped");
	p->umem = connectx_umem_new(p->heap, HEAP_BYTES);
	p->uar.id = connectx_uar_new(NULL);
	return FLEXIO_STATUS_SUCCESS;
}

/* The NIC's model aborts if a queue still uses the heap or the UAR. */
flexio_status flexio_process_destroy(struct flexio_process *p)
{
	if (!p)
		return FLEXIO_STATUS_SUCCESS;
	REQUIRE(!p->handler.process && !p->window.pd,
		"a process goes before its handler or window");
	for (struct buffer *b; (b = p->buffers); free(b)) {
		REQUIRE(!b->keys, "a process goes before its keys");
		p->buffers = b->next;
	}
	connectx_free(p->uar.id);
	connectx_free(p->umem);
	munmap(p->heap, HEAP_BYTES);
	close(p->heap_fd);
	free(p);
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_process_mem_info_get(const struct flexio_process *p,
					  struct flexio_heap_mem_info *ret)
{
	(void)p;
	ret->base_addr = HEAP_ADDRESS;
	return FLEXIO_STATUS_SUCCESS;
}

uint32_t flexio_process_get_dumem_id(struct flexio_process *p)
{
	return p->umem;
}

struct flexio_uar *flexio_process_get_uar(struct flexio_process *p)
{
	return &p->uar;
}

uint32_t flexio_uar_get_id(struct flexio_uar *uar)
{
	return uar->id;
}

static struct buffer *buffer_at(const struct flexio_process *p, uint64_t address, uint64_t size)
{
	struct buffer *b = p->buffers;

	while (b && b->address > address)
		b = b->next;
	REQUIRE(b && !b->is_free && address + size <= b->address + b->size,
		"DPA memory is used that was not allocated");
	return b;
}

static char *bytes_at(const struct flexio_process *p, uint64_t address, uint64_t size)
{
	buffer_at(p, address, size);
	return p->heap + (address - HEAP_ADDRESS);
}

/* A buffer is aligned to 64 bytes and no better, and does not start as zeros. */
flexio_status flexio_buf_dev_alloc(struct flexio_process *p, size_t size, flexio_uintptr_t *ret)
{
	uint64_t top = p->buffers ? p->buffers->address + p->buffers->size : HEAP_ADDRESS;
	struct buffer *b = p->buffers;

	while (b && !(b->is_free && b->size == size))
		b = b->next;
	if (!b) {
		top = (top | 63) + 1;
		*ret = 0;
		if (top + size > HEAP_ADDRESS + HEAP_BYTES || !(b = malloc(sizeof(*b))))
			return FLEXIO_STATUS_FAILED;
		*b = (struct buffer){ .next = p->buffers, .address = top, .size = size };
		p->buffers = b;
	}
	b->is_free = false;
	*ret = b->address;
	return flexio_buf_dev_memset(p, 0xa5, size, b->address);
}

flexio_status flexio_buf_dev_free(struct flexio_process *p, flexio_uintptr_t address)
{
	struct buffer *b = address ? buffer_at(p, address, 1) : NULL;

	if (!b)
		return FLEXIO_STATUS_SUCCESS;
	REQUIRE(b->address == address && !b->keys, "a buffer is freed in part, or before its key");
	flexio_buf_dev_memset(p, 0xa5, b->size, address);
	b->is_free = true;
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_buf_dev_memset(struct flexio_process *p, int value, size_t size,
				    flexio_uintptr_t address)
{
	memset(bytes_at(p, address, size), value, size);
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_host2dev_memcpy(struct flexio_process *p, void *from, size_t size,
				     flexio_uintptr_t address)
{
	memcpy(bytes_at(p, address, size), from, size);
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_device_mkey_create(struct flexio_process *p, struct flexio_mkey_attr *attr,
					struct flexio_mkey **ret)
{
	struct flexio_mkey *key = *ret = malloc(sizeof(*key));

	REQUIRE(key, "there is no memory");
	key->buffer = buffer_at(p, attr->daddr, attr->len);
	key->buffer->keys++;
	key->id =
		connectx_key_new(PD_NUMBERS | attr->pd->handle, bytes_at(p, attr->daddr, attr->len),
				 attr->daddr, attr->len, (unsigned)attr->access);
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_device_mkey_destroy(struct flexio_mkey *key)
{
	if (key) {
		connectx_free(key->id);
		key->buffer->keys--;
	}
	free(key);
	return FLEXIO_STATUS_SUCCESS;
}

uint32_t flexio_mkey_get_id(struct flexio_mkey *key)
{
	return key->id;
}

flexio_status flexio_window_create(struct flexio_process *p, struct ibv_pd *pd,
				   struct flexio_window **ret)
{
	p->window.pd = pd;
	*ret = &p->window;
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_window_destroy(struct flexio_window *window)
{
	REQUIRE(!window->opened_count, "a window goes while a thread uses it");
	window->pd = NULL;
	return FLEXIO_STATUS_SUCCESS;
}

uint32_t flexio_window_get_id(struct flexio_window *window)
{
	(void)window;
	return WINDOW_ID;
}

static void *reach(const struct flexio_window *w, const struct message *m, uint64_t size)
{
	return connectx_reach(PD_NUMBERS | w->pd->handle, (uint32_t)m->first, m->second, size,
			      CONNECTX_LOCAL_WRITE);
}

/* Another process can map only what lies in a file, so a window's memory must be a memfd's. */
static int file_behind(const void *bytes, uint64_t *ret_offset)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	DIR *fds = opendir("/proc/self/fd");
	unsigned long long inode = 0;
	const struct dirent *entry;
	char line[1024], *at;
	struct stat status;
	int fd = -1;

	REQUIRE(maps && fds, "there is no /proc");
	while (!inode && fgets(line, sizeof(line), maps)) {
		uint64_t start = strtoull(line, &at, 16), end = strtoull(at + 1, &at, 16);

		if ((uintptr_t)bytes < start || (uintptr_t)bytes >= end)
			continue;
		*ret_offset = strtoull(at + sizeof("rw-s"), &at, 16) + (uintptr_t)bytes - start;
		inode = strtoull(strchr(at + 1, ' '), NULL, 10);
	}
	while (fd < 0 && (entry = readdir(fds))) {
		int candidate = (int)strtol(entry->d_name, NULL, 10);

		if (fstat(candidate, &status) == 0 && status.st_ino == inode &&
		    fcntl(candidate, F_GET_SEALS) > 0)
			fd = candidate;
	}
	fclose(maps);
	closedir(fds);
	REQUIRE(fd >= 0, "a window's memory is in no open memfd");
	return fd;
}

static void open_window(struct flexio_process *p, const struct message *m)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct message answer = { .kind = WINDOW };
	struct iovec part = { &answer, sizeof(answer) };
	struct msghdr header = { .msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control) };
	struct flexio_window *w = &p->window;
	int fd;

	REQUIRE(w->pd && w->opened_count < 2, "the thread opens a window that there is not");
	REQUIRE(reach(w, m, 64), "a window's key does not reach that address, in its domain");
	for (uint64_t step = UINT64_C(1) << 32; step; step /= 2)
		if (reach(w, m, answer.second + step))
			answer.second += step;
	REQUIRE((m->second | answer.second) % 64 == 0, "a window is not aligned to 64 bytes");
	w->opened[w->opened_count++] = *m;
	fd = file_behind(reach(w, m, 64), &answer.first);
	*(struct cmsghdr *)control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
						       .cmsg_level = SOL_SOCKET,
						       .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof(fd));
	sendmsg(p->socket, &header, MSG_NOSIGNAL);
}

static void *serve(void *process)
{
	struct flexio_process *p = process;
	struct message m;

	while (recv(p->socket, &m, sizeof(m), 0) == sizeof(m)) {
		if (m.kind == RING)
			connectx_ring(p->uar.id, (uint32_t)m.first, (uint16_t)m.second);
		else
			open_window(p, &m);
	}
	return NULL;
}

static void spawn(struct flexio_process *p)
{
	char *emulator = getenv("GPUDX_FLEXIO_EMULATOR"), *environment[] = { NULL };
	char *words[] = { emulator, getenv(p->app->program), NULL }, **command = words + !emulator;
	posix_spawn_file_actions_t actions;
	int ends[2];

	REQUIRE(command[0], "there is no DPA program");
	REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0,
		"there is no socket");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], HOST_FD);
	posix_spawn_file_actions_adddup2(&actions, p->heap_fd, HEAP_FD);
	REQUIRE(posix_spawnp(&p->child, command[0], &actions, NULL, command, environment) == 0,
		"the DPA program does not start");
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	p->socket = ends[0];
	REQUIRE(pthread_create(&p->server, NULL, serve, p) == 0, "there is no thread");
}

flexio_status flexio_process_call(struct flexio_process *p, flexio_func_t *stub, uint64_t *ret, ...)
{
	struct message call = { .kind = CALL, .second = p->handler.argument };
	va_list arguments;

	REQUIRE(stub == gpudx_dpa_wake && p->handler.is_armed && !p->child,
		"the one RPC comes once, after the handler is armed");
	va_start(arguments, ret);
	call.first = va_arg(arguments, uint64_t);
	va_end(arguments);
	spawn(p);
	*ret = 0;
	return send(p->socket, &call, sizeof(call), MSG_NOSIGNAL) < 0 ? FLEXIO_STATUS_FAILED
								      : FLEXIO_STATUS_SUCCESS;
}

/* SIGKILL stands for the watchdog. Any other end is a mistake of the program's. */
static int status_of(const struct flexio_process *p, int options)
{
	siginfo_t end = { 0 };

	if (!p->child || waitid(P_PID, (id_t)p->child, &end, WEXITED | options) < 0 || !end.si_pid)
		return 0;
	REQUIRE(end.si_code == CLD_KILLED && end.si_status == SIGKILL, "the DPA program crashed");
	return 1;
}

int flexio_err_status_get(struct flexio_process *p)
{
	return status_of(p, WNOHANG | WNOWAIT);
}

flexio_status flexio_event_handler_create(struct flexio_process *p,
					  struct flexio_event_handler_attr *attr,
					  struct flexio_event_handler **ret)
{
	REQUIRE(attr->host_stub_func == gpudx_dpa_handler, "that function is no handler");
	p->handler.process = p;
	*ret = &p->handler;
	return FLEXIO_STATUS_SUCCESS;
}

flexio_status flexio_event_handler_run(struct flexio_event_handler *handler, uint64_t argument)
{
	handler->argument = argument;
	handler->is_armed = true;
	return FLEXIO_STATUS_SUCCESS;
}

uint32_t flexio_event_handler_get_activation_id(struct flexio_event_handler *handler)
{
	(void)handler;
	return ACTIVATION_ID;
}

flexio_status flexio_event_handler_destroy(struct flexio_event_handler *handler)
{
	struct flexio_process *p = handler->process;

	handler->process = NULL;
	if (!p->child)
		return FLEXIO_STATUS_SUCCESS;
	kill(p->child, SIGKILL);
	status_of(p, 0);
	shutdown(p->socket, SHUT_RDWR);
	pthread_join(p->server, NULL);
	close(p->socket);
	while (p->window.opened_count)
		REQUIRE(reach(&p->window, &p->window.opened[--p->window.opened_count], 64),
			"a window's key went before the thread");
	return FLEXIO_STATUS_SUCCESS;
}
