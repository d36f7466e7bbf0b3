/* A first receiver: prints the size of each packet sent to a URL, until it is idle for a minute. */
#include <stdio.h>

#include <gpudx/gpudx.h>

int main(int argc, char **argv)
{
	const char *url = argc > 1 ? argv[1] : "udp://127.0.0.1:4991";
	struct gpudx_tenant *tenant = NULL;
	struct gpudx_queue *rx;
	struct gpudx_packet packets[64];
	int n = 0;

	if (gpudx_connect(NULL, &tenant) == 0 && gpudx_rx_open(tenant, url, NULL, &rx) == 0) {
		while ((n = gpudx_recv(rx, packets, 64, 60 * GPUDX_SECOND)) > 0) {
			for (int i = 0; i < n; i++)
				printf("%u bytes from port %u\n", packets[i].size,
				       packets[i].peer.port);
			fflush(stdout);
			gpudx_release(rx, packets, (unsigned)n);
		}
	}
	fprintf(stderr, "receive: %s\n", gpudx_last_error());
	gpudx_disconnect(tenant);
	return n == -ETIMEDOUT ? 0 : 1;
}
