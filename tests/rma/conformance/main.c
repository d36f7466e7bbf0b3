/* The conformance suite: what <gpudx/rma.h> promises, asked of any driver through two daemons. */
#include <getopt.h>
#include <signal.h>

#include "tests/rma/conformance/conformance.h"

static const char usage[] =
	"Usage: conformance-rma --near SOCKET [OPTION...] [PATTERN]\n"
	"\n"
	"  --near SOCKET, --far SOCKET      the two daemons, which may be one\n"
	"  --device NAME, --far-device NAME default: local\n"
	"  --queues host|gpu                who posts\n"
	"  --regions host|gpu               where the data lies; default: as the queues\n"
	"  --host-signals                   a GPU queue's signals lie in host memory too\n"
	"  --fewer-rights                   no key has all rights, so that nothing is mapped\n"
	"  --percent N                      scales counts and the largest sizes down\n"
	"  --rounds N                       of put and signal; default: 100000, scaled\n"
	"  --patience SECONDS               of each wait; default: 20\n"
	"  --cut COMMAND, --mend COMMAND    take the link down and up, and add a test of that\n"
	"  --skip PATTERN                   leaves those tests out\n"
	"  --stalls                         adds the test of time slices, which needs a real GPU\n";

struct settings settings = { .devices = { "local" }, .percent = 100, .patience_ns = PATIENCE };

uint32_t scaled(uint32_t count)
{
	return MAX((uint32_t)((uint64_t)count * settings.percent / 100), 1);
}

static _Noreturn void wrong_usage(void)
{
	fputs(usage, stderr);
	exit(2);
}

static enum gpudx_memory memory_of(const char *name)
{
	if (strcmp(name, "host") != 0 && strcmp(name, "gpu") != 0)
		wrong_usage();
	return *name == 'g' ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST;
}

static unsigned number_of(const char *text)
{
	char *end;
	unsigned long n = strtoul(text, &end, 10);

	if (*end || end == text || n > INT_MAX)
		wrong_usage();
	return (unsigned)n;
}

static void parse(int argc, char **argv)
{
	static const struct option options[] = {
		{ "near", 1, NULL, 'n' },         { "far", 1, NULL, 'f' },
		{ "device", 1, NULL, 'd' },       { "far-device", 1, NULL, 'D' },
		{ "queues", 1, NULL, 'q' },       { "regions", 1, NULL, 'r' },
		{ "host-signals", 0, NULL, 'H' }, { "fewer-rights", 0, NULL, 'F' },
		{ "percent", 1, NULL, 'p' },      { "rounds", 1, NULL, 'R' },
		{ "patience", 1, NULL, 'P' },     { "cut", 1, NULL, 'c' },
		{ "mend", 1, NULL, 'm' },         { "stalls", 0, NULL, 's' },
		{ "skip", 1, NULL, 'S' },         { NULL, 0, NULL, 0 },
	};
	const char *regions = NULL;
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'n' || option == 'f')
			settings.sockets[option == 'f'] = optarg;
		else if (option == 'd' || option == 'D')
			settings.devices[option == 'D'] = optarg;
		else if (option == 'q')
			settings.queues = memory_of(optarg);
		else if (option == 'r')
			regions = optarg;
		else if (option == 'H')
			settings.has_host_signals = true;
		else if (option == 'F')
			settings.has_fewer_rights = true;
		else if (option == 'p')
			settings.percent = number_of(optarg);
		else if (option == 'R')
			settings.rounds = number_of(optarg);
		else if (option == 'P')
			settings.patience_ns = number_of(optarg) * GPUDX_SECOND;
		else if (option == 'c' || option == 'm')
			*(option == 'c' ? &settings.cut : &settings.mend) = optarg;
		else if (option == 'S')
			cmocka_set_skip_filter(optarg);
		else if (option == 's')
			settings.counts_stalls = true;
		else
			wrong_usage();
	}
	if (!settings.sockets[NEAR] || settings.percent - 1 >= 100 || argc - optind > 1 ||
	    !settings.cut != !settings.mend)
		wrong_usage();
	settings.sockets[FAR] = settings.sockets[FAR] ?: settings.sockets[NEAR];
	settings.devices[FAR] = settings.devices[FAR] ?: settings.devices[NEAR];
	settings.regions = regions ? memory_of(regions) : settings.queues;
	settings.rounds = settings.rounds ?: scaled(100000);
	settings.argv = argv;
}

#define ENTRY(name) cmocka_unit_test_teardown(name, close_ends),

int main(int argc, char **argv)
{
	static const struct CMUnitTest always[] = { EVERY_DRIVER(ENTRY) };
	static const struct CMUnitTest on_request[] = { ON_REQUEST(ENTRY) };
	struct CMUnitTest tests[ARRAY_SIZE(always) + ARRAY_SIZE(on_request)];
	static struct board plain_board;
	const char *deed = getenv("CONFORMANCE_DEED"); /* set for a child */
	size_t count = ARRAY_SIZE(always);
	int failures;

	parse(argc, argv);
	setlinebuf(stdout);
	signal(SIGPIPE, SIG_IGN);
	board = &plain_board;
	if (deed)
		return child_main((enum deed)number_of(deed));

	memcpy(tests, always, sizeof(always));
	if (settings.cut)
		tests[count++] = on_request[0];
	if (settings.counts_stalls)
		tests[count++] = on_request[1];
	if (settings.queues == GPUDX_MEMORY_GPU || settings.regions == GPUDX_MEMORY_GPU)
		gpu_start();
	cmocka_set_test_filter(argv[optind]);
	failures = _cmocka_run_group_tests("conformance", tests, count, NULL, NULL);
	gpu_end();
	return failures != 0;
}
