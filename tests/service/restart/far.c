#include "tests/service/restart/far.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#define SAME_SIZE 16 /* packets in a row, so that trains can form */
#define CHARGE 4096  /* the most that a socket is charged for a packet */

uint32_t far_size(uint32_t number)
{
	return 4 + scramble(number / SAME_SIZE) % (FAR_MAX_PACKET - 3);
}

static uint32_t safe_window(const struct far *far)
{
	int own = 0;

	assert_errno_ok(
		getsockopt(far->fd, SOL_SOCKET, SO_RCVBUF, &own, &(socklen_t){ sizeof(own) }));
	return (uint32_t)MIN(far->window,
			     MIN(info_of(far->rx).burst_bytes, (uint64_t)own) / CHARGE);
}

static bool input_closed(void)
{
	return poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) == 1;
}

static void check_counters(struct gpudx_queue *q, const char *name, uint64_t packets,
			   uint64_t bytes)
{
	struct gpudx_queue_stats stats = stats_of(q);

	if (stats.packets != packets || stats.bytes != bytes || stats.dropped)
		failf("%s counts %" PRIu64 " packets, %" PRIu64 " bytes and %" PRIu64
		      " drops, not %" PRIu64 " and %" PRIu64,
		      name, stats.packets, stats.bytes, stats.dropped, packets, bytes);
}

void far_run(const struct far *far)
{
	struct gpudx_address to = info_of(far->rx).local, from = to;
	uint32_t window = safe_window(far), sent = 0, back = 0;
	uint64_t bytes = 0;

	for (bool ending = false; !ending || back < sent; back++) {
		const struct datagram *answer;

		ending = ending || input_closed();
		for (; !ending && sent + far->train - back <= window; sent += far->train)
			udp_send_train(far->fd, to, sent, far->train, far_size(sent),
				       far_size(sent));
		if (back == sent)
			break;
		answer = udp_expect(far->fd, back, far_size(back));
		bytes += answer->size;
		if (back == 0 && !far->from_rx)
			from = answer->from;
		if (memcmp(&answer->from, &from, sizeof(from)) != 0)
			failf("packet %u came from port %u, not %u", back, answer->from.port,
			      from.port);
		if (back == 0)
			dprintf(STDOUT_FILENO, "ready\n");
	}

	assert_ok(gpudx_flush(far->tx, PATIENCE));
	check_counters(far->rx, "rx", sent, bytes);
	check_counters(far->tx, "tx", sent, bytes);
	if (!udp_is_empty(far->fd))
		failf("a packet came after the last");
	dprintf(STDOUT_FILENO, "%u\n", sent);
}
