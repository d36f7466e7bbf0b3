/* Usage: connectx-case CASE [WORD...] */
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/direct/connectx/cases.h"

static char **words;

void check(bool holds, const char *file, int line, const char *text)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: %s does not hold (%s)\n", file, line, text, strerror(errno));
	exit(1);
}

bool with(const char *word)
{
	for (char **at = words; *at; at++)
		if (strcmp(*at, word) == 0)
			return true;
	return false;
}

void *pages(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

struct end end_open(unsigned device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct end end = { .bytes = pages(WINDOW), .address.port_num = 1 };
	struct ibv_port_attr port;

	CHECK(list);
	for (struct ibv_device **at = list; *at; at++)
		if (strcmp(ibv_get_device_name(*at), device ? "mlx5_1" : "mlx5_0") == 0)
			end.context = ibv_open_device(*at);
	ibv_free_device_list(list);
	CHECK(end.context && ibv_query_port(end.context, 1, &port) == 0);
	end.pd = ibv_alloc_pd(end.context);
	CHECK(end.pd);
	end.mr = ibv_reg_mr(end.pd, end.bytes, WINDOW, CONNECTX_ANY_ACCESS);
	CHECK(end.mr);
	end.address.dlid = port.lid;
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		end.address.is_global = 1;
		end.address.grh = (struct ibv_global_route){ .sgid_index = 3, .hop_limit = 64 };
		CHECK(ibv_query_gid(end.context, 1, 3, &end.address.grh.dgid) == 0);
	}
	return end;
}

void end_close(const struct end *end)
{
	CHECK(ibv_dereg_mr(end->mr) == 0 && ibv_dealloc_pd(end->pd) == 0);
	CHECK(ibv_close_device(end->context) == 0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { { "traffic", verbs_traffic },
		      { "fault", verbs_fault },
		      { "host", verbs_host },
		      { "devx", devx_traffic },
		      { "crowd", engine_crowd } };

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	words = argv;
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(cases); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	fputs("Usage: connectx-case CASE [WORD...]\n", stderr);
	return 2;
}
