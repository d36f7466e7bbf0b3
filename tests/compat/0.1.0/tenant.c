/* A program written for release 0.1.0: packets, a stream, a type, and remote memory access. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gpudx/frames.h>
#include <gpudx/typed.h>

#define PATIENCE (20 * GPUDX_SECOND)
#define EXPECT(condition) expect(condition, __LINE__)

static void expect(int holds, int line)
{
	if (!holds) {
		fprintf(stderr, "line %d; the last error was: %s\n", line, gpudx_last_error());
		exit(1);
	}
}

static void send_bytes(struct gpudx_queue *tx, const void *bytes, uint32_t size)
{
	struct gpudx_packet packet;

	EXPECT(gpudx_reserve(tx, &packet, 1, PATIENCE) == 1 && packet.size == 1024);
	memcpy(packet.data, bytes, size);
	packet.size = size;
	EXPECT(gpudx_send(tx, &packet, 1) == 0 && gpudx_flush(tx, PATIENCE) == 0);
}

static void use_a_stream(struct gpudx_queue *rx, struct gpudx_queue *tx)
{
	struct gpudx_stream_options options = { .size = sizeof(options),
						.format = "raw,bits=16,payload=4",
						.convert = GPUDX_SAMPLE_F32,
						.steps = 2 };
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	const struct gpudx_frame *frame;
	struct gpudx_stream *stream;
	const float *samples;

	EXPECT(gpudx_stream_open(&rx, 1, &options, &stream) == 0);
	gpudx_stream_finish(stream, 2);
	send_bytes(tx, "\1\0\2\0", 4);
	send_bytes(tx, "\3\0\374\377", 4);
	EXPECT(gpudx_stream_next(stream, &frame, PATIENCE) == 0);
	samples = frame->data;
	EXPECT(frame->flags & GPUDX_FRAME_WHOLE && strcmp(frame->dtype, "<f4") == 0);
	EXPECT(frame->bytes == 16 && frame->steps == 2 && frame->mask[1] == 1);
	EXPECT(samples[0] == 1 && samples[1] == 2 && samples[2] == 3 && samples[3] == -4);
	gpudx_frame_release(frame);
	EXPECT(gpudx_stream_next(stream, &frame, PATIENCE) == -ENODATA);
	EXPECT(gpudx_stream_get_stats(stream, &stats) == 0 && stats.placed == 2);
	gpudx_stream_close(stream);
}

static void use_packets(struct gpudx_tenant *tenant)
{
	struct gpudx_queue_options options = { .size = sizeof(options), .ring_bytes = 1 << 20 };
	struct gpudx_queue_info info = { .size = sizeof(info) };
	struct gpudx_queue_stats stats = { .size = sizeof(stats) };
	struct gpudx_queue *rx, *tx;
	struct gpudx_packet packet;

	EXPECT(gpudx_rx_open(tenant, "tcp://127.0.0.1:0", NULL, &rx) == -EPROTONOSUPPORT);
	EXPECT(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &options, &rx) == 0);
	EXPECT(gpudx_queue_get_info(rx, &info) == 0 && info.memory == GPUDX_MEMORY_HOST);
	EXPECT(strcmp(info.driver, "socket") == 0 && strcmp(info.data, "staged") == 0);
	options.from = rx;
	options.max_packet = 1024;
	EXPECT(gpudx_tx_open(tenant, info.url, &options, &tx) == 0);

	EXPECT(gpudx_recv(rx, &packet, 1, 0) == -ETIMEDOUT && gpudx_queue_fd(rx) >= 0);
	send_bytes(tx, "hello", 5);
	EXPECT(gpudx_recv(rx, &packet, 1, PATIENCE) == 1);
	EXPECT(packet.size == 5 && memcmp(packet.data, "hello", 5) == 0 && packet.time_ns > 0);
	EXPECT(packet.peer.port == info.local.port && packet.peer.ip[12] == 127);
	gpudx_release(rx, &packet, 1);
	EXPECT(gpudx_queue_get_stats(tx, &stats) == 0 && stats.bytes == 5 && stats.dropped == 0);

	use_a_stream(rx, tx);
	gpudx_queue_stop(rx);
	EXPECT(gpudx_recv(rx, &packet, 1, PATIENCE) == -ECANCELED);
	gpudx_queue_close(tx);
	gpudx_queue_close(rx);
}

/* The middle column of a 3 x 3 matrix, packed, and then put by a courier. */
static void use_a_type(struct gpudx_queue *q, gpudx_place to, const char *arrives_at)
{
	int32_t matrix[9] = { 0, 1, 2, 3, 4, 5, 6, 7, 8 }, packed[3];
	struct gpudx_view view = { NULL, 1, matrix, sizeof(matrix), sizeof(*matrix) };
	struct gpudx_courier *courier;
	struct gpudx_type *column;

	EXPECT(gpudx_type_vector(3, 1, 3, GPUDX_INT32, &column) == 0);
	EXPECT(gpudx_type_commit(column, GPUDX_MEMORY_HOST) == 0);
	EXPECT(gpudx_type_bounds(column).size == 12 && gpudx_type_bounds(column).extent == 28);
	view.type = column;
	EXPECT(gpudx_pack(&view, 0, packed, sizeof(packed), NULL) == 0);
	EXPECT(packed[0] == 1 && packed[1] == 4 && packed[2] == 7);

	EXPECT(gpudx_courier_create(q, 4096, &courier) == 0);
	EXPECT(gpudx_put_typed(courier, to, &view, NULL) == 0 && gpudx_rma_flush(q, NULL) == 0);
	EXPECT(memcmp(arrives_at, packed, sizeof(packed)) == 0);
	gpudx_courier_destroy(courier);
	gpudx_type_free(column);
}

/* The queue is its own peer. */
static void use_rma(struct gpudx_tenant *tenant)
{
	struct gpudx_rma_options options = { .size = sizeof(options), .channels = 2 };
	const struct gpudx_how how = { .channel = 1, .timeout_ns = PATIENCE };
	struct gpudx_completion completion;
	struct gpudx_blob address, key;
	struct gpudx_region *region;
	gpudx_place mine, theirs;
	struct gpudx_queue *q;
	uint32_t peer;
	char *data;

	EXPECT(gpudx_rma_open(tenant, "rma://local", &options, &q) == 0);
	EXPECT(gpudx_region_create(tenant, GPUDX_MEMORY_HOST, 4096, &region) == 0);
	EXPECT(gpudx_rma_offer(q, &peer, &address) == 0);
	EXPECT(gpudx_rma_connect(q, peer, &address) == 0);
	EXPECT(gpudx_rma_attach(q, region, &mine) == 0);
	EXPECT(gpudx_rma_export(q, mine, peer, GPUDX_RMA_ALL, &key, NULL) == 0);
	EXPECT(gpudx_rma_import(q, peer, &key, &theirs) == 0);

	data = gpudx_region_data(region);
	memcpy(data + 64, "remote", 7);
	EXPECT(gpudx_put_signal(q, theirs + 128, mine + 64, 7, theirs, 3, &how) == 0);
	EXPECT(gpudx_wait_signal(q, mine, 3, &how) == 0 && strcmp(data + 128, "remote") == 0);
	EXPECT(gpudx_get(q, mine + 192, theirs + 130, 5, &how) == 0);
	EXPECT(gpudx_notify(q, 42, &how) == 0 && gpudx_next_completion(q, &completion, &how) == 0);
	EXPECT(completion.id == 42 && completion.status == 0 && strcmp(data + 192, "mote") == 0);
	use_a_type(q, theirs + 256, data + 256);

	gpudx_put(q, theirs + 4095, mine, 2, &how);
	EXPECT(gpudx_rma_flush(q, &how) == -ERANGE && gpudx_rma_status(q) == -ERANGE);
	EXPECT(gpudx_rma_recover(q, NULL) == 0 && gpudx_rma_status(q) == 0);
	gpudx_queue_close(q);
	gpudx_region_destroy(region);
}

int main(void)
{
	struct gpudx_tenant *tenant;

	EXPECT(gpudx_connect("0.1.0", &tenant) == 0);
	use_packets(tenant);
	use_rma(tenant);
	gpudx_disconnect(tenant);
	puts("ok");
	return 0;
}
