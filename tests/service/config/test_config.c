/* A file reads as its writer meant, or the message says where and why not. */
#include "daemon/config/topology.h"
#include "tests/service/config/sample.h"

static const char *in_user(const char *key, const char *value)
{
	static char text[256];

	snprintf(text, sizeof(text), "[user alice]\n%s = %s\n", key, value);
	return text;
}

static void assert_limit(enum rule rule, const char *value, uint64_t expected)
{
	uint64_t got = parsed(in_user(rule_names[rule], value))->sections[0].rules.limit[rule];

	if (got != expected)
		failf("'%s' read as %lu, not %lu", value, got, expected);
}

/* `head`, and then `count` times the text before a number, the number, and the text after it. */
static char *numbered(const char *head, const char *before, unsigned count, const char *after)
{
	char *text;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	fputs(head, file);
	for (unsigned i = 1; i <= count; i++)
		fprintf(file, "%s%u%s", before, i, after);
	fclose(file);
	return text;
}

TEST(every_key_lands_in_its_place)
{
	const struct config *c =
		parsed("[daemon]\nworkers = 4\ncpus = 2-5,8\nmetrics = [::1]:9574\n"
		       "[group staff]\ndevices = KERNEL, fast0\nports = 319, 2000-2999\n"
		       "[device Fast0]\ndriver = Socket\ninterface = eth0\n"
		       "workers = 2\ncpus = 6 7\n"
		       "[user 4242]\n[group 4242]\n");
	const struct rules *staff = &c->sections[0].rules;
	char text[CPU_LIST_ROOM];

	assert_int_equal(c->workers.count, 4);
	assert_string_equal(cpu_list_format(&c->workers.cpus, text), "2-5, 8");
	assert_true(c->has_metrics);
	assert_string_equal(address_format(&c->metrics, text), "[::1]:9574");

	assert_int_equal(c->device_count, 1);
	assert_string_equal(c->devices[0].driver, "socket");
	assert_string_equal(c->devices[0].interface, "eth0");
	assert_int_equal(c->devices[0].workers.count, 2);
	assert_string_equal(cpu_list_format(&c->devices[0].workers.cpus, text), "6-7");

	assert_int_equal(c->section_count, 3);
	assert_true(c->sections[0].group && c->sections[0].id == STAFF);
	assert_true(!c->sections[1].group && c->sections[1].id == 4242);
	assert_true(c->sections[2].group && c->sections[2].id == 4242);
	assert_string_equal(staff->devices.list[0], "kernel");
	assert_string_equal(staff->devices.list[1], "Fast0");
	assert_memory_equal(&staff->ports, (&(struct ports){ 2, { { 319, 319 }, { 2000, 2999 } } }),
			    sizeof(struct ports));
	assert_int_equal(parsed("")->section_count, 0);
}

TEST(spellings_of_one_file)
{
	static const char *const files[] = {
		"[user alice]\nports = 7, 10-20\nhost_memory = 1G",
		"\xef\xbb\xbf[user alice]\r\nports = 7, 10-20\r\nhost_memory = 1G\r\n",
		"[user alice]\rports = 7, 10-20\rhost_memory = 1G\r",
		"[USER alice]\nPorts = 7, 10-20\nHOST-MEMORY = 1g\n",
		"\t[ user\talice ] \n\tports\t=\t7,10-20\t\n\thost memory=1G\n",
		"[user \"alice\"]\nports = \"7, 10-20\"\n\"host_memory\" = '1G'\n",
		"[user: alice]\nports: \"7\", \"10-20\",\nhost_memory: 1G\n",
		"#\n[user alice] #\n; c\nports = 7, 10-20 # d\n\n #\nhost_memory = 1G\t; f",
		"[user alice]\nports =\n  7 # one\n\n  10 - 20\nhost_memory = 1G\n",
		"[user alice]\n  ports = 7,\n\t10-20\n  host_memory = 1G\n",
		"[user alice]\nports = 7, \\\n10-20\n    host_memory = 1G\n",
		"[user alice]\nports = 7 10–20\nhost_memory\u00a0= “1\u00a0G”\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const struct config_section *s = parsed(files[i])->sections;

		assert_int_equal(s->id, ALICE);
		assert_memory_equal(&s->rules.ports,
				    (&(struct ports){ 2, { { 7, 7 }, { 10, 20 } } }),
				    sizeof(struct ports));
		assert_int_equal(s->rules.limit[RULE_HOST_MEMORY], 1073741824);
	}
}

TEST(sizes)
{
	static const char *const four_gib[] = {
		"4G",  "4 GiB", "4096M",    "4gb",        "4 GB",
		"4Gi", "4.0 g", "4194304k", "4294967296", "4 Gbytes"
	};

	for (size_t i = 0; i < ARRAY_SIZE(four_gib); i++)
		assert_limit(RULE_HOST_MEMORY, four_gib[i], 4294967296);
	assert_limit(RULE_GPU_MEMORY, "1.5G", 1610612736);
	assert_limit(RULE_GPU_MEMORY, "2T", 2199023255552);
	assert_limit(RULE_GPU_MEMORY, "0", 0);
	assert_limit(RULE_GPU_MEMORY, "Unlimited", UNLIMITED);
	assert_limit(RULE_QUEUES, "unlimited", UNLIMITED);

	assert_refused(in_user("gpu_memory", "4096"), 2, "needs a unit, as in 4096M");
	assert_refused(in_user("gpu_memory", "1,5G"), 2, "write 1.5 for a fraction");
	assert_refused(in_user("gpu_memory", "none"), 2, "write 0 to allow nothing");
	assert_refused(in_user("gpu_memory", "99999999999999999999999T"), 2, "too large");
	assert_refused(in_user("gpu_memory", "4 Gbit"), 2, "not a size");
	assert_refused(in_user("gpu_memory", "50%"), 2, "not a size");
	assert_refused(in_user("gpu_memory", "4 096M"), 2, "not a size");
	assert_refused(in_user("queues", "-1"), 2, "or 'unlimited'");
	assert_refused(in_user("queues", "1.5"), 2, "not a whole number");
}

TEST(rates)
{
	static const char *const ten_gbit[] = { "10 Gb/s",    "10Gbit",         "10 gbit/s",
						"10 GBIT/S",  "10Gbps",         "1.25 GB/s",
						"10000 Mb/s", "1250 mbytes/sec" };
	static const char *const ambiguous[] = { "10G", "1000000", "10gbps", "10 gb/s", "10 GB/S" };

	for (size_t i = 0; i < ARRAY_SIZE(ten_gbit); i++)
		assert_limit(RULE_SEND_RATE, ten_gbit[i], 1250000000);
	assert_limit(RULE_SEND_RATE, "100 MB/s", 100000000);
	assert_limit(RULE_SEND_RATE, "1 MiB/s", 1048576);
	assert_limit(RULE_SEND_RATE, "64 kb/s", 8000);
	assert_limit(RULE_SEND_RATE, "unlimited", UNLIMITED);

	for (size_t i = 0; i < ARRAY_SIZE(ambiguous); i++)
		assert_refused(in_user("send_rate", ambiguous[i]), 2, "could be bits or bytes");
	assert_refused(in_user("send_rate", "0"), 2, "destinations = none");
	assert_refused(in_user("send_rate", "7 bit/s"), 2, "under a byte a second");
	assert_refused(in_user("send_rate", "1 Mpps"), 2, "not a rate");
	assert_refused(in_user("send_rate", "1 GB/h"), 2, "not a rate");
}

TEST(bad_lists)
{
	static const char *const cases[][3] = {
		{ "ports", "65536", "not a port" },
		{ "ports", "0", "not a port" },
		{ "ports", "9-1", "rising range" },
		{ "ports", "5,000", "'000' is not a port" },
		{ "ports", "1024-", "not a port" },
		{ "ports", ",", "has no value" },
		{ "ports", "any, 7", "cannot be part of a longer list" },
		{ "ports", "7, none", "cannot be part of a longer list" },
		{ "destinations", "10.1.2.3/8", "write 10.0.0.0/8 for the network" },
		{ "destinations", "fd00::1/8", "write [fd00::]/8 for the network" },
		{ "destinations", "::1:53", "write [::1:53] or [::1]:53" },
		{ "destinations", "10.0.0.0/33", "from 0 to 32" },
		{ "destinations", "10.0.0.0/", "from 0 to 32" },
		{ "destinations", "0.0.0.0", "write 0.0.0.0/0" },
		{ "destinations", "10.0.0.1:0", "not a port" },
		{ "destinations", "10.0.0.1:", "not a port" },
		{ "destinations", "010.0.0.1", "not a destination" },
		{ "destinations", "10.1", "not a destination" },
		{ "destinations", "[::1]53", "not a destination" },
		{ "destinations", "[fd00::/8]/8", "not a destination" },
		{ "destinations", "fe80::1%lo", "zones are not read" },
		{ "destinations", "localhost", "host names" },
		{ "devices", "kernal", "did you mean 'kernel'?" },
		{ "devices", "eth0", "no [device eth0]; use one of: kernel" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(in_user(cases[i][0], cases[i][1]), 2, cases[i][2]);
}

TEST(bad_structure)
{
	static const struct {
		const char *text;
		unsigned line;
		const char *words;
	} cases[] = {
		{ "[deamon]", 1, "did you mean 'daemon'?" },
		{ "\r\n\r\n[users alice]", 3, "did you mean 'user'?" },
		{ "[alice]", 1, "use one of: daemon, device, group, user" },
		{ "[]", 1, "no kind of section" },
		{ "[user]", 1, "needs a name" },
		{ "[daemon x]", 1, "takes no name" },
		{ "[user alice", 1, "lacks its ']'" },
		{ "[user alice] queues = 1", 1, "on a line of its own" },
		{ "[daemon]\nworker = 2", 2, "did you mean 'workers'?" },
		{ "[user bob]\nqeueus = 2", 2, "did you mean 'queues'?" },
		{ "[user bob]\nrate = 2", 2, "did you mean 'send_rate'?" },
		{ "[daemon]\nsocket = x", 2, "use one of: workers, cpus, metrics" },
		{ "[daemon]\nports = 7", 2, "belongs under [user NAME] or [group NAME]" },
		{ "workers = 2", 1, "belongs under [daemon] or [device NAME]" },
		{ "Note: mine", 1, "before any [section]" },
		{ "[daemon]\nworkers 2", 2, "expected 'key = value'" },
		{ "[daemon]\n= 2", 2, "expected 'key = value'" },
		{ "[daemon]\nworkers =\n\ncpus = 1", 2, "has no value" },
		{ "[daemon]\nworkers = 1\n 2", 3, "takes one value" },
		{ "[daemon]\nworkers = 0", 2, "from 1 to 256" },
		{ "[daemon]\ncpus = 1,\n 1024", 3, "not a CPU from 0 to 1023" },
		{ "[daemon]\nmetrics = 9574", 2, "such as 127.0.0.1:9574" },
		{ "[daemon]\nworkers = 1\nWorkers = 1", 3, "already set on line 2" },
		{ "[daemon]\n[daemon]", 2, "already on line 1" },
		{ "[user alice]\n[user 1001]", 2, "[user alice] on line 1 is the same user" },
		{ "[user carol]", 1, "no user 'carol'" },
		{ "[user Alice]", 1, "did you mean 'alice'?" },
		{ "[user 4294967295]", 1, "no user" },
		{ "[group alice]", 1, "no group 'alice'" },
		{ "[user \x1b[2J]", 1, "no user '?[2J'" },
		{ "[device kernel]", 1, "built in" },
		{ "[device any]", 1, "pick another name" },
		{ "[device a/b]", 1, "not a device's name" },
		{ "[device a]\n\n[daemon]", 1, "needs a line such as 'driver = socket'" },
		{ "[device a]\ndriver = socket", 1, "needs a line such as 'interface" },
		{ "[device a]\ndriver = sockets", 2, "did you mean 'socket'?" },
		{ "[device a]\ninterface = ../x", 2, "not the name of one interface" },
		{ "[device a]\ndriver = verbs\n[device A]", 3, "already on line 1" },
		{ "[device a]\ndriver=socket\ninterface=e\n[device b]\ninterface=e\ndriver=socket",
		  5, "already has e" },
		{ "\xff\xfe[", 1, "UTF-16" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_refused(cases[i].text, cases[i].line, cases[i].words);
}

TEST(failures_that_are_not_typing)
{
	struct config *c;
	struct error e;

	assert_int_equal(config_parse("f", "[daemon]\n#\0\n", 12, &sample_host, &c, &e), -EINVAL);
	assert_contains(e.message, "f:2: this is not text");
	assert_int_equal(config_parse("f", "[user remote]", 13, &sample_host, &c, &e), -EIO);
	assert_contains(e.message, "f:1: cannot look up the user 'remote'");
	assert_int_equal(config_load("/dev/zero", &sample_host, &c, &e), -EINVAL);
	assert_contains(e.message, "over 1 MiB");
	assert_int_equal(config_load("/", &sample_host, &c, &e), -EISDIR);
}

/* Left alone, inih cuts a title at 49 bytes and a line at 199. */
TEST(nothing_long_is_cut)
{
	static const char title[] =
		"group lab of those who have a very long name indeed, as it says";
	static char text[2 * CONFIG_MAX_LINE];

	snprintf(text, sizeof(text), "[%s]", title);
	assert_string_equal(parsed(text)->sections[0].title, title);
	snprintf(text, sizeof(text), "[user bob]\nqueues =%*s\n", CONFIG_MAX_LINE - 8, "12");
	assert_int_equal(parsed(text)->sections[0].rules.limit[RULE_QUEUES], 12);
	snprintf(text, sizeof(text), "[user bob]\nqueues =%*s\n", CONFIG_MAX_LINE - 7, "12");
	assert_refused(text, 2, "over 8000 bytes");
	snprintf(text, sizeof(text), "[user bob]\n#%*s\n", CONFIG_MAX_LINE + 100, "ports = any");
	assert_refused(text, 2, "over 8000 bytes");
}

TEST(each_limit_is_exact_and_stated)
{
	static const struct {
		const char *head, *before, *after;
		unsigned most, line;
		const char *words;
	} cases[] = {
		{ "[user bob]\nports =", " ", ",", 64, 2, "64 ranges at most" },
		{ "[user bob]\ndestinations =", " 10.0.0.", ",", 64, 2, "64 prefixes at most" },
		{ "", "[device d", "]\ndriver = verbs\n", 32, 65, "32 devices at most" },
		{ "", "[user ", "]\n", 4096, 4097, "4096 users and groups at most" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *full =
			numbered(cases[i].head, cases[i].before, cases[i].most, cases[i].after);
		autofree char *over =
			numbered(cases[i].head, cases[i].before, cases[i].most + 1, cases[i].after);

		parsed(full);
		assert_refused(over, cases[i].line, cases[i].words);
	}
}

TEST(only_daemon_and_device_changes_need_a_restart)
{
	static const char base[] = "[device a]\ndriver = verbs\n";
	struct config *running;
	struct error e;

	assert_int_equal(config_parse("f", base, strlen(base), &sample_host, &running, &e), 0);
	assert_false(config_needs_restart(running, parsed("[user bob]\n[device a]\ndriver=verbs")));
	assert_true(config_needs_restart(running, parsed("")));
	assert_true(config_needs_restart(running, parsed("[device a]\ndriver=verbs\ncpus=1")));
	assert_true(config_needs_restart(running,
					 parsed("[device a]\ndriver=verbs\n[daemon]\nworkers=1")));
	config_free(running);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_key_lands_in_its_place),
		cmocka_unit_test(spellings_of_one_file),
		cmocka_unit_test(sizes),
		cmocka_unit_test(rates),
		cmocka_unit_test(bad_lists),
		cmocka_unit_test(bad_structure),
		cmocka_unit_test(failures_that_are_not_typing),
		cmocka_unit_test(nothing_long_is_cut),
		cmocka_unit_test(each_limit_is_exact_and_stated),
		cmocka_unit_test(only_daemon_and_device_changes_need_a_restart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
