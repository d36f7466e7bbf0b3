#include "tests/harness/neighbour.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

static struct {
	pthread_t thread;
	struct gpudx_queue *rx, *tx;
	atomic_uint passed;
	atomic_bool quit, failed;
} neighbour;

bool pass_one(struct gpudx_queue *tx, struct gpudx_queue *rx, uint32_t number)
{
	struct gpudx_packet packet;
	bool intact;

	if (gpudx_reserve(tx, &packet, 1, PATIENCE) != 1)
		return false;
	pattern_fill(packet.data, number, packet.size = 1000);
	if (gpudx_send(tx, &packet, 1) < 0 || gpudx_recv(rx, &packet, 1, PATIENCE) != 1)
		return false;
	intact = packet.size == 1000 && pattern_matches(packet.data, number, 1000);
	gpudx_release(rx, &packet, 1);
	return intact;
}

static void *stream(void *unused)
{
	for (; !neighbour.quit && !neighbour.failed; usleep(300))
		neighbour.failed = !pass_one(neighbour.tx, neighbour.rx, neighbour.passed++);
	return unused;
}

/* Since Linux 6.16 a socket can refuse descriptors. Here the daemon must cope by itself. */
static void hide_passrights(void)
{
	hide_socket_option(SOL_SOCKET, 83);
}

int neighbour_setup(void **state)
{
	daemon_setup(state);
	daemon_restart(1, hide_passrights);
	neighbour.rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	neighbour.tx = open_tx(info_of(neighbour.rx).url, OPTIONS(.slots = 4));
	stats_of(neighbour.tx); /* by its reply, the daemon has closed what it lent us */
	neighbour.passed = 0;
	neighbour.quit = neighbour.failed = false;
	return pthread_create(&neighbour.thread, NULL, stream, NULL);
}

int neighbour_teardown(void **state)
{
	unsigned passed = neighbour.passed;

	await(neighbour.passed > passed + 2 || neighbour.failed);
	neighbour.quit = true;
	pthread_join(neighbour.thread, NULL);
	assert_false(neighbour.failed);
	assert_int_equal(await_offered(neighbour.rx, neighbour.passed).dropped, 0);
	return daemon_teardown(state);
}

struct gpudx_queue *neighbour_rx(void)
{
	return neighbour.rx;
}
