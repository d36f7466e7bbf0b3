/*
 * Usage: vm-module PCI_ADDRESS MAP PATTERN
 *
 * Runs in the guest, on the real module. MAP holds a struct gpudx_litepcie_map. test_kernel.py says
 * which cases suit which board, and hears from the boards whether any DMA went astray.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/fpga/guest/rig.h"

#define WRITER GPUDX_LITEPCIE_WRITER
#define READER GPUDX_LITEPCIE_READER
#define LOOP GPUDX_LITEPCIE_LOOP
#define BUFFERS 150 /* more than the region holds, and than the table does in pieces */
#define NOBODY 65534

static void stream_both_ways(enum kind kind)
{
	struct port in = port_running(rig_map.channels - 1, WRITER, kind, 0);
	struct port out = port_running(rig_map.channels - 1, READER, kind, 0);

	port_stream(&in, BUFFERS);
	port_stream(&out, BUFFERS);
	port_close(&in);
	port_close(&out);
}

TEST(streams_pages)
{
	stream_both_ways(KIND_PAGES);
}

TEST(streams_udmabuf)
{
	stream_both_ways(KIND_UDMABUF);
}

TEST(streams_peer)
{
	stream_both_ways(KIND_PEER);
}

TEST(streams_own)
{
	stream_both_ways(KIND_OWN);
}

TEST(polled)
{
	rig_map.interrupts = GPUDX_LITEPCIE_POLLED;
	rig_map.release = 0;
	stream_both_ways(KIND_PAGES);
}

TEST(too_high)
{
	for (enum kind kind = KIND_PAGES; kind < KIND_OWN; kind++) {
		struct port port = port_open(0, WRITER);

		assert_int_equal(port_import(&port, kind), -ERANGE);
		assert_contains(port.import.why, "32-bit");
		assert_int_equal(proc_number("/proc/self/status", "VmLck:"), 0);
		port_close(&port);
	}
}

TEST(scattered)
{
	struct port port = port_open(0, WRITER);

	assert_int_equal(port_import(&port, KIND_PAGES), 0);
	assert_true(port.import.segments > 128);
	assert_int_equal(port_start(&port, LOOP, 4160, 250), -E2BIG);
	assert_contains(port.start.why, "pieces");
	assert_int_equal(port_start(&port, LOOP, 8192, 128), 0);
	port_await_loop(&port, 300);
	port_close(&port);
}

TEST(guards_descriptors)
{
	static const struct gpudx_litepcie_buffer bad[] = {
		{ .offset = REGION_BYTES, .bytes = 64 },
		{ .offset = REGION_BYTES - 64, .bytes = 68 },
		{ .offset = -64ULL, .bytes = 128 },
		{ .offset = 32, .bytes = 64 },
		{ .bytes = 0 },
		{ .bytes = 66 },
		{ .bytes = 1 << 24 | 64 },
	};
	struct port port = port_running(0, WRITER, KIND_PAGES, 0);
	struct gpudx_litepcie_step step;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		step = (struct gpudx_litepcie_step){ (uintptr_t)&bad[i], .count = 1 };
		assert_int_equal(call(port.fd, GPUDX_LITEPCIE_STEP, &step), -EINVAL);
		assert_int_equal(step.taken, 0);
	}
	step = (struct gpudx_litepcie_step){ .count = 1 };
	assert_int_equal(call(port.fd, GPUDX_LITEPCIE_STEP, &step), -EFAULT);
	step.count = GPUDX_LITEPCIE_DEPTH + 1;
	assert_int_equal(call(port.fd, GPUDX_LITEPCIE_STEP, &step), -EINVAL);
	assert_ptr_equal(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, port.fd, 0), MAP_FAILED);
	port_stream(&port, 4);
	port_close(&port);
}

TEST(guards_channels)
{
	struct port first = port_running(0, WRITER, KIND_PAGES, 0), second = port_open(0, WRITER);
	struct gpudx_litepcie_configure other = { .map = rig_map };
	struct gpudx_litepcie_read read = { .offset = 1 << 20, .count = 1 };
	autoclose int third = open_node();

	assert_int_equal(port_start(&second, 0, 4096, 0), -EINVAL);
	assert_int_equal(port_import(&second, KIND_OWN), 0);
	assert_int_equal(port_start(&second, 0, 4096, 0), -EBUSY);
	second.channel = rig_map.channels;
	assert_int_equal(port_start(&second, 0, 4096, 0), -ENOENT);
	second.channel = 1;
	assert_int_equal(port_start(&second, LOOP, 8192, 129), -EINVAL);

	other.map.channels--;
	assert_int_equal(call(third, GPUDX_LITEPCIE_CONFIGURE, &other), -EBUSY);
	assert_int_equal(call(third, GPUDX_LITEPCIE_READ, &read), -ERANGE);
	port_stream(&first, 4);
	port_close(&first);
	port_close(&second);
}

static void refuses(const struct gpudx_litepcie_map *map, int code, const char *words)
{
	struct gpudx_litepcie_configure configure = { .map = *map };
	autoclose int fd = open_node();

	assert_int_equal(call(fd, GPUDX_LITEPCIE_CONFIGURE, &configure), -code);
	assert_contains(configure.why, words);
}

static struct gpudx_litepcie_map with_channel_at(uint32_t offset)
{
	const uint32_t none = GPUDX_LITEPCIE_ABSENT;
	struct gpudx_litepcie_map map = rig_map;

	map.channel[0] = (struct gpudx_litepcie_channel){
		{ offset, offset + 0x20 }, { none, none }, none, none, none
	};
	return map;
}

/* For the design with a status part, and its MSI-X table at 0x2000. */
TEST(guards_maps)
{
	const struct gpudx_litepcie_channel *channel = &rig_map.channel[0];
	struct gpudx_litepcie_map map = with_channel_at(channel->engine[WRITER] + 4);

	refuses(&map, EINVAL, "not where LiteX puts it");
	map = with_channel_at(0x2000);
	refuses(&map, EINVAL, "MSI-X table");
	map = with_channel_at(1 << 20);
	refuses(&map, EINVAL, "outside BAR0");
	map = with_channel_at(rig_map.msi);
	refuses(&map, EINVAL, "one address");
	map = with_channel_at(0x8000);
	refuses(&map, ENXIO, "DMA channel");

	for (uint32_t offset = 0; offset < 12; offset += 4) {
		map = rig_map;
		map.channel[0].loopback = channel->status + offset;
		refuses(&map, ENXIO, "loopback");
	}
	map.channel[0].loopback = channel->engine[WRITER] + 0xc;
	refuses(&map, EINVAL, "outside its channel");
	map = rig_map;
	map.scratch = 0x8004;
	refuses(&map, ENXIO, "scratch");
}

TEST(guards_memory)
{
	struct port port = port_open(0, WRITER);
	void *constant = mmap(NULL, 4096, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct gpudx_litepcie_import import = { GPUDX_LITEPCIE_PAGES, 0, (uintptr_t)constant,
						.bytes = 4096 };
	struct rlimit limit = { REGION_BYTES - 4096, REGION_BYTES };

	assert_int_equal(call(port.fd, GPUDX_LITEPCIE_IMPORT, &import), -EFAULT);
	import = (struct gpudx_litepcie_import){ GPUDX_LITEPCIE_DMA_BUF, port.fd, .bytes = 4096 };
	assert_int_equal(call(port.fd, GPUDX_LITEPCIE_IMPORT, &import), -EINVAL);
	assert_contains(import.why, "not a dma-buf");

	assert_errno_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
	assert_errno_ok(seteuid(NOBODY));
	assert_true(open_node() < 0 && errno == EACCES);
	assert_int_equal(port_import(&port, KIND_OWN), -ENOMEM);
	assert_contains(port.import.why, "locked memory");
	limit.rlim_cur = REGION_BYTES;
	assert_errno_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
	assert_int_equal(port_import(&port, KIND_PAGES), 0);
	assert_errno_ok(seteuid(0));
	assert_int_equal(proc_number("/proc/self/status", "VmLck:"), REGION_BYTES / 1024);
	port_close(&port);
	assert_int_equal(proc_number("/proc/self/status", "VmLck:"), 0);
}

/* Another channel's stream shows that time passes for the board. */
static void assert_left_alone(struct port *ended, struct port *other)
{
	memset(ended->words, 0, REGION_BYTES);
	port_stream(other, 24);
	for (size_t i = 0; i < REGION_BYTES / 8; i++)
		if (ended->words[i])
			failf("word %zu was written after release", i);
}

TEST(ends_by_close_and_by_death)
{
	struct port other = port_running(1, WRITER, KIND_PAGES, 0);

	for (enum kind kind = KIND_PAGES; kind < KIND_OWN; kind++) {
		struct port in = port_running(0, WRITER, kind, LOOP);
		struct port out = port_running(0, READER, kind, LOOP);
		pid_t holder;

		port_await_loop(&in, 20);
		port_await_loop(&out, 20);
		if ((holder = fork()) == 0) {
			close(out.fd);
			pause();
		}
		assert_errno_ok(holder);
		close(take_fd(&in.fd));
		port_close(&out);
		kill(holder, SIGKILL);
		assert_int_equal(waitpid(holder, NULL, 0), holder);
		assert_left_alone(&in, &other);
		port_close(&in);
	}
	port_close(&other);
}

/* The test does something to the board, and then removes this file. */
static void let_the_test_act(void)
{
	close(creat("/run/streaming", 0600));
	await(access("/run/streaming", F_OK) != 0);
}

TEST(removed)
{
	struct port ports[] = {
		port_running(0, WRITER, KIND_PEER, LOOP),
		port_running(0, READER, KIND_PAGES, LOOP),
		port_running(1, WRITER, KIND_OWN, LOOP),
	};

	port_await_loop(&ports[2], 20);
	let_the_test_act();
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
		struct pollfd event = { .fd = ports[i].fd };
		struct gpudx_litepcie_step step = { 0 };

		assert_int_equal(poll(&event, 1, 0), 1);
		assert_true(event.revents & POLLHUP);
		assert_int_equal(call(ports[i].fd, GPUDX_LITEPCIE_STEP, &step), -ENODEV);
	}
	assert_int_equal(proc_number("/proc/self/status", "VmLck:"), 0);
	assert_int_not_equal(ports[2].words[1], 0);
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
		port_close(&ports[i]);
}

TEST(unplugged)
{
	struct port port = port_running(0, WRITER, KIND_PAGES, LOOP);
	struct gpudx_litepcie_step step = { 0 };

	port_await_loop(&port, 20);
	let_the_test_act();
	assert_int_equal(call(port.fd, GPUDX_LITEPCIE_STEP, &step), -EIO);
	port_close(&port);
}

TEST(loops_until_told)
{
	struct port port = port_running(0, WRITER, KIND_PAGES, LOOP);

	port_await_loop(&port, 20);
	let_the_test_act();
	port_close(&port);
}

TEST(configures)
{
	struct port port = port_open(0, WRITER);

	port_close(&port);
}

TEST(is_left_to_poll)
{
	struct gpudx_litepcie_configure configure = { .map = rig_map };
	autoclose int fd = open_node();

	assert_int_equal(call(fd, GPUDX_LITEPCIE_CONFIGURE, &configure), 0);
	assert_int_equal(configure.interrupts, GPUDX_LITEPCIE_POLLED);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streams_pages),    cmocka_unit_test(streams_udmabuf),
		cmocka_unit_test(streams_peer),     cmocka_unit_test(streams_own),
		cmocka_unit_test(polled),           cmocka_unit_test(too_high),
		cmocka_unit_test(scattered),        cmocka_unit_test(guards_descriptors),
		cmocka_unit_test(guards_channels),  cmocka_unit_test(guards_maps),
		cmocka_unit_test(guards_memory),    cmocka_unit_test(ends_by_close_and_by_death),
		cmocka_unit_test(removed),          cmocka_unit_test(unplugged),
		cmocka_unit_test(loops_until_told), cmocka_unit_test(configures),
		cmocka_unit_test(is_left_to_poll),
	};
	autoclose int map = argc == 4 ? open(argv[2], O_RDONLY | O_CLOEXEC) : -1;

	if (map < 0 || read(map, &rig_map, sizeof(rig_map)) != sizeof(rig_map)) {
		fputs("usage: vm-module PCI_ADDRESS MAP PATTERN\n", stderr);
		return 2;
	}
	rig_address = argv[1];
	cmocka_set_test_filter(argv[3]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
