/* What a DPA program runs on. On riscv64 it has no C library, only Linux's system calls. */
#include <dpaintrin.h>
#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_err.h>
#include <libflexio-dev/flexio_dev_queue_access.h>
#include <stdbool.h>
#include <stddef.h>

#include "tests/models/flexio/model.h"

#define CACHED_WORDS 512
#define MOST_FENCES_A_RUN 100000 /* the watchdog */
#define STACK_BYTES 8184
#define NAP_STEP_NS 4000
#define LONGEST_NAP_NS 4000000

flexio_dev_event_handler_t gpudx_dpa_handler;
flexio_dev_rpc_handler_t gpudx_dpa_wake;
int main(void);

#if __STDC_HOSTED__
#include <sys/syscall.h>
#include <unistd.h>
#else
enum {
	SYS_write = 64,
	SYS_ppoll = 73,
	SYS_exit_group = 94,
	SYS_recvmsg = 212,
	SYS_mmap = 222
};

static long syscall(long number, long a, long b, long c, long d, long e, long f)
{
	register long a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c;
	register long a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = f;
	register long a7 __asm__("a7") = number;

	__asm__ volatile("ecall"
			 : "+r"(a0)
			 : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7)
			 : "memory");
	return a0;
}

/* A compiler may call these two even in freestanding code. */
void *memset(void *to, int value, size_t size)
{
	while (size--)
		((char *)to)[size] = (char)value;
	return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
	while (size--)
		((char *)to)[size] = ((const char *)from)[size];
	return to;
}
#endif

static struct window {
	uint32_t key;
	uint64_t address, size;
	bool is_configured; /* in this run */
	uint64_t *host;
	_Alignas(64) uint64_t cache[CACHED_WORDS], clean[CACHED_WORDS];
} windows[FLEXIO_DEV_WINDOW_ENTITY_NUM];

static struct {
	unsigned invalidations;
	bool has_written_back, is_retriggered;
} run;

static bool is_active;
static uintptr_t stack_top;

static long call(long number, long a, long b, long c)
{
	return syscall(number, a, b, c, 0L, 0L, 0L);
}

static __attribute__((noreturn)) void leave(int status)
{
	for (;;)
		call(SYS_exit_group, status, 0, 0);
}

#define REQUIRE(condition, sentence)                                                               \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			static const char line[] = "FlexIO model: " sentence "\n";                 \
                                                                                                   \
			call(SYS_write, 2, (long)line, sizeof(line) - 1);                          \
			leave(BREACH_STATUS);                                                      \
		}                                                                                  \
	} while (0)

static void tell(struct message m)
{
	if (call(SYS_write, HOST_FD, (long)&m, sizeof(m)) < 0)
		leave(0);
}

/* Returns the descriptor that came with it. The structures are Linux's, for 64 bits. */
static int hear(struct message *m)
{
	struct {
		uint64_t length;
		int level, type, fd;
	} control = { 0 };
	long part[] = { (long)m, sizeof(*m) };
	long header[] = { 0, 0, (long)part, 1, (long)&control, sizeof(control), 0 };

	if (call(SYS_recvmsg, HOST_FD, (long)header, 0) != sizeof(*m))
		leave(0);
	return control.fd;
}

static void *map(uint64_t address, uint64_t size, int fd, uint64_t offset)
{
	const long read_and_write = 3, shared = 1;
	long r = syscall(SYS_mmap, (long)address, (long)size, read_and_write, shared, (long)fd,
			 (long)offset);

	REQUIRE(r > 0 && (!address || (uint64_t)r == address), "memory cannot be mapped");
	return (void *)r;
}

static size_t cached_words(const struct window *w)
{
	return w->size <= sizeof(w->cache) ? w->size / sizeof(uint64_t) : 0;
}

void dpa_model_read_inv(void)
{
	REQUIRE(++run.invalidations < MOST_FENCES_A_RUN, "the handler does not yield");
	for (struct window *w = windows; w < windows + FLEXIO_DEV_WINDOW_ENTITY_NUM; w++)
		for (size_t i = cached_words(w); i--;)
			if (w->cache[i] == w->clean[i])
				w->cache[i] = w->clean[i] = ((volatile uint64_t *)w->host)[i];
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void dpa_model_window_writeback(void)
{
	for (struct window *w = windows; w < windows + FLEXIO_DEV_WINDOW_ENTITY_NUM; w++)
		for (size_t i = 0, count = cached_words(w); i < count; i++)
			if (w->cache[i] != w->clean[i])
				((volatile uint64_t *)w->host)[i] = w->clean[i] = w->cache[i];
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void dpa_model_memory_writeback(void)
{
	run.has_written_back = true;
}

flexio_dev_status_t flexio_dev_window_config(enum flexio_window_entity entity, uint16_t window,
					     uint32_t key)
{
	struct window *w = &windows[entity];

	REQUIRE(!w->host || w->key == key, "an entity changes its key, which is not modelled");
	w->key = key;
	w->is_configured = window == WINDOW_ID;
	return w->is_configured ? FLEXIO_DEV_STATUS_SUCCESS : FLEXIO_DEV_STATUS_FAILED;
}

flexio_dev_status_t flexio_dev_window_ptr_acquire(enum flexio_window_entity entity,
						  uint64_t address, flexio_uintptr_t *ret)
{
	struct window *w = &windows[entity];

	REQUIRE(w->is_configured, "a window is used that this run has not configured");
	if (!w->host) {
		struct message m;
		int fd;

		tell((struct message){ WINDOW, w->key, address });
		fd = hear(&m);
		w->host = map(0, m.second, fd, m.first);
		w->address = address;
		w->size = m.second;
	}
	if (address - w->address >= w->size)
		return FLEXIO_DEV_STATUS_FAILED;
	*ret = (uintptr_t)(cached_words(w) ? w->cache : w->host) + (address - w->address);
	return FLEXIO_DEV_STATUS_SUCCESS;
}

void flexio_dev_qp_sq_ring_db(uint16_t next, uint32_t qp)
{
	REQUIRE(run.has_written_back, "a ring comes before its WQEs are written back");
	REQUIRE(stack_top - (uintptr_t)__builtin_frame_address(0) < STACK_BYTES,
		"the stack overflows");
	run.has_written_back = false;
	tell((struct message){ RING, qp, next });
}

void flexio_dev_event_handler_activate(uint32_t activation)
{
	is_active = activation == ACTIVATION_ID;
}

void flexio_dev_thread_retrigger(void)
{
	run.is_retriggered = true;
}

void flexio_dev_error(uint8_t error)
{
	REQUIRE(error < 0x80, "the program reports an error");
	leave(BREACH_STATUS);
}

/* The host says nothing unasked, so a readable socket means that it has gone. */
static void nap(long ns)
{
	struct {
		int fd;
		short events, answers;
	} host = { HOST_FD, 1, 0 };
	long time[] = { 0, ns < LONGEST_NAP_NS ? ns : LONGEST_NAP_NS };

	if (call(SYS_ppoll, (long)&host, 1, (long)time) > 0)
		leave(0);
}

int main(void)
{
	unsigned fewest = MOST_FENCES_A_RUN;
	struct message rpc;

	stack_top = (uintptr_t)__builtin_frame_address(0);
	map(HEAP_ADDRESS, HEAP_BYTES, HEAP_FD, 0);
	hear(&rpc);
	gpudx_dpa_wake(rpc.first);
	REQUIRE(is_active, "nothing activates the handler");
	/* A run that is as short as any has been idle, and the cores here are not the DPA's own. */
	for (long idle = 0;; nap(idle * NAP_STEP_NS)) {
		run.invalidations = 0;
		run.is_retriggered = windows[0].is_configured = windows[1].is_configured = false;
		gpudx_dpa_handler(rpc.second);
		REQUIRE(run.is_retriggered, "the handler returns, and nothing will wake it");
		idle = run.invalidations > fewest ? 0 : idle + 1;
		if (run.invalidations < fewest)
			fewest = run.invalidations;
	}
}
