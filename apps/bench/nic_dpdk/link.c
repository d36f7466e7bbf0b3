/* In place of apps/matmul/link.c: the client's datagrams go by a port. */
#include "apps/matmul/link.h"

#include "inside.h"

#define HEADER sizeof(struct matmul_header)

static struct port *client_port;

int client_open(struct port *port, const struct matmul_options *options, struct matmul_client **ret)
{
	client_port = port;
	return matmul_open("", options, ret);
}

int link_open(struct link *link, const char *url, const struct matmul_options *options)
{
	uint32_t datagram = port_mtu(client_port) - (sizeof(struct headers) - RTE_ETHER_HDR_LEN);

	(void)url;
	(void)options;
	link->fd = -1;
	link->chunk = (datagram - HEADER) / 16 * 4;
	link->room = port_window(port_mtu(client_port));
	return 0;
}

void link_queue(struct link *link, const struct matmul_header *header, struct iovec first,
		struct iovec second)
{
	(void)link;
	port_queue(client_port, (struct iovec[]){ { (void *)header, HEADER }, first, second }, 3);
}

void link_flush(struct link *link)
{
	(void)link;
	port_flush(client_port);
}

/* A port cannot wake a thread. Where CPUs are few, a nap lets the server run. */
void link_poll(struct link *link, uint64_t timeout_ns)
{
	(void)link;
	nanosleep(&(struct timespec){ .tv_nsec = (long)RTE_MIN(timeout_ns, GPUDX_MS / 10) }, NULL);
}

bool link_receive(struct link *link, const struct link_guess *guesses, unsigned guessed,
		  link_handler *handle, void *context)
{
	struct iovec payloads[PORT_BURST];
	unsigned count = port_receive(client_port, payloads);

	(void)link;
	(void)guesses;
	(void)guessed;
	for (unsigned i = 0; i < count; i++) {
		struct matmul_header h;

		if (payloads[i].iov_len < HEADER)
			continue;
		memcpy(&h, payloads[i].iov_base, HEADER);
		handle(context, &h, (uint8_t *)payloads[i].iov_base + HEADER,
		       payloads[i].iov_len - HEADER);
	}
	return count < PORT_BURST;
}
