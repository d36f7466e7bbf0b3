/* Whose rules hold, what they allow, and what a refusal says. */
#include "tests/service/config/sample.h"

#define DAEMON_UID 999

static struct policy p;
static struct error e;

#define resolve(config, user, ...)                                                                 \
	policy_resolve(config,                                                                     \
		       &(struct identity){ user, (gid_t[]){ __VA_ARGS__ },                         \
					   ARRAY_SIZE(((gid_t[]){ __VA_ARGS__ })) },               \
		       DAEMON_UID, &p)

#define assert_says(call, code, sentence)                                                          \
	do {                                                                                       \
		assert_int_equal(call, -(code));                                                   \
		assert_string_equal(e.message, sentence);                                          \
	} while (0)

static void alice_has(const char *line)
{
	char text[256];

	snprintf(text, sizeof(text), "[user alice]\n%s\n", line);
	resolve(parsed(text), ALICE, 1);
}

static bool may_send(const char *ip, uint32_t port)
{
	struct gpudx_address to = peer(ip, port);

	return policy_check_destination(&p, &to, &e) == 0;
}

TEST(with_no_file_only_administrators_are_served)
{
	struct config *none = config_default();

	for (uid_t uid = 0; uid <= DAEMON_UID; uid += DAEMON_UID) {
		resolve(none, uid, 1);
		assert_true(p.admitted && p.administrator && may_send("0.0.0.0", 1));
		assert_int_equal(policy_check_port(&p, 0, &e), 0);
		assert_int_equal(policy_check_port(&p, 1, &e), 0);
		assert_int_equal(policy_check_device(&p, "fast0", &e), 0);
		for (unsigned rule = 0; rule < RULE_LIMITS; rule++)
			assert_int_equal(p.rules.limit[rule], UNLIMITED);
	}
	resolve(none, ALICE, 0, DAEMON_UID);
	config_free(none);
	assert_false(p.admitted || p.administrator);
	assert_int_equal(policy_check_admission(&p, &e), -EACCES);
	assert_contains(e.message, "uid 1001 is not served: with no --config");
}

TEST(a_stranger_may_do_nothing)
{
	/* A uid is not a gid of the same number. */
	resolve(parsed("[user 60]\n[group 1002]\n"), BOB, LAB);
	assert_int_equal(policy_check_admission(&p, &e), -EACCES);
	assert_contains(e.message, "t.conf has no [user] section");
	assert_int_equal(policy_check_port(&p, 0, &e), -EACCES);
	assert_int_equal(policy_check_port(&p, 5000, &e), -EACCES);
	assert_int_equal(policy_check_device(&p, "kernel", &e), -EACCES);
	assert_int_equal(policy_check_quota(&p, RULE_QUEUES, 0, 1, &e), -EACCES);
	assert_false(may_send("127.0.0.1", 5000));
}

TEST(the_user_wins_then_groups_in_file_order_then_defaults)
{
	const struct config *c =
		parsed("[group lab]\nqueues = 1\nconnections = 2\n"
		       "[group staff]\nqueues = 3\nconnections = 4\ngpu_memory = 0\n"
		       "[user alice]\nqueues = 5\n");

	resolve(c, ALICE, STAFF, LAB);
	assert_memory_equal(p.rules.limit, ((uint64_t[]){ 5, 4 * GiB, 0, 2, UNLIMITED }),
			    sizeof(p.rules.limit));
	resolve(c, BOB, 7, STAFF);
	assert_memory_equal(p.rules.limit, ((uint64_t[]){ 3, 4 * GiB, 0, 4, UNLIMITED }),
			    sizeof(p.rules.limit));

	parsed(""); /* the policy outlives its configuration */
	assert_says(policy_check_quota(&p, RULE_QUEUES, 3, 1, &e), EDQUOT,
		    "over quota: uid 1002 holds 3 and asks for 1 more: t.conf:5: [group staff] "
		    "queues = 3");
	assert_says(policy_check_port(&p, 1023, &e), EACCES,
		    "port 1023 is not allowed: t.conf:4: [group staff] has the default, ports = "
		    "1024-65535");
	assert_says(policy_check_device(&p, "fast0", &e), EACCES,
		    "the device fast0 is not allowed: t.conf:4: [group staff] has the default, "
		    "devices = kernel, local");
}

TEST(only_a_user_section_limits_an_administrator)
{
	resolve(parsed("[group staff]\nqueues = 1\n"), 0, STAFF);
	assert_int_equal(p.rules.limit[RULE_QUEUES], UNLIMITED);
	resolve(parsed("[group staff]\nqueues = 1\n[user root]\n"), 0, STAFF);
	assert_int_equal(p.rules.limit[RULE_QUEUES], 1);
	assert_int_equal(p.rules.limit[RULE_CONNECTIONS], 64);
	assert_true(p.administrator);
}

TEST(ports)
{
	alice_has("ports = 319, 5000-5999");
	for (uint32_t port = 0; port < 72000; port++)
		if (port < 400 || port % 1000 < 2 || port % 1000 == 999 || port == 65536 + 319)
			assert_int_equal(policy_check_port(&p, port, &e) == 0,
					 port == 319 || (port >= 5000 && port <= 5999));
	assert_says(
		policy_check_port(&p, 0, &e), EACCES,
		"name a port, since port 0 could pick any of 40000-49999: t.conf:2: [user alice] "
		"ports = 319, 5000-5999");

	alice_has("ports = 45001-49999, 45000, 40000-44999");
	assert_int_equal(policy_check_port(&p, 0, &e), 0);
	alice_has("ports = 45001-49999, 40000-44999");
	assert_int_equal(policy_check_port(&p, 0, &e), -EACCES);
	alice_has("ports = any");
	assert_int_equal(policy_check_port(&p, 1, &e), 0);
	alice_has("ports = none");
	assert_says(policy_check_port(&p, 7, &e), EACCES,
		    "port 7 is not allowed: t.conf:2: [user alice] ports = none");
}

TEST(destinations)
{
	static const struct {
		const char *rule, *ip;
		uint32_t port;
		bool allowed;
	} cases[] = {
		{ "10.0.0.0/8", "10.255.255.255", 1, true },
		{ "10.0.0.0/8", "11.0.0.0", 1, false },
		{ "10.0.0.0/8", "::ffff:10.0.0.1", 65535, true },
		{ "10.0.0.0/8", "::10.0.0.1", 1, false },
		{ "10.0.0.0/8", "1::ffff:10.0.0.1", 1, false },
		{ "10.0.0.64/27", "10.0.0.95", 1, true },
		{ "10.0.0.64/27", "10.0.0.96", 1, false },
		{ "10.0.0.64/27", "10.0.0.63", 1, false },
		{ "::ffff:10.0.0.0/104", "10.1.1.1", 1, true },
		{ "0.0.0.0/0", "192.0.2.1", 1, true },
		{ "0.0.0.0/0", "::1", 1, false },
		{ "0.0.0.0/0", "0.0.0.0", 1, false },
		{ "::/0", "2001:db8::1", 1, true },
		{ "::/0", "::ffff:127.0.0.1", 1, false },
		{ "::/64", "127.0.0.1", 1, false },
		{ "::/0", "::", 1, false },
		{ "127.0.0.1:53", "127.0.0.1", 53, true },
		{ "127.0.0.1:53", "127.0.0.1", 54, false },
		{ "127.0.0.1:53", "127.0.0.1", 65536 + 53, false },
		{ "127.0.0.1:53", "127.0.0.2", 53, false },
		{ "[fd00::]/8:5000-5999", "fdff::1", 5999, true },
		{ "[fd00::/8]:5000-5999", "fdff::1", 5000, true },
		{ "fd00::/8:5000-5999", "fdff::1", 4999, false },
		{ "[fd00::]/8", "fc00::1", 1, false },
		{ "2001:db8::1", "2001:db8::1", 1, true },
		{ "2001:db8::/65", "2001:db8::7fff:0:0:0", 1, true },
		{ "2001:db8::/65", "2001:db8::8000:0:0:0", 1, false },
		{ "10.0.0.1:1, 10.0.0.2:2", "10.0.0.2", 2, true },
		{ "10.0.0.1:1, 10.0.0.2:2", "10.0.0.2", 1, false },
		{ "10.0.0.1,\n  [::1]:2", "::1", 2, true },
		{ "none", "127.0.0.1", 1, false },
		{ "any", "::", 1, true },
	};
	char line[128];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		snprintf(line, sizeof(line), "destinations = %s", cases[i].rule);
		alice_has(line);
		if (may_send(cases[i].ip, cases[i].port) != cases[i].allowed)
			failf("%s is wrong about %s port %u", line, cases[i].ip, cases[i].port);
	}
	alice_has("destinations = 10.0.0.0/8 fd00::/8:5-6 127.0.0.1:53");
	assert_false(may_send("::1", 9));
	assert_string_equal(e.message, "sending to [::1]:9 is not allowed: t.conf:2: [user alice] "
				       "destinations = 10.0.0.0/8, [fd00::]/8:5-6, 127.0.0.1:53");
}

TEST(quotas)
{
	alice_has("host_memory = 1G");
	assert_int_equal(policy_check_quota(&p, RULE_HOST_MEMORY, GiB - 1, 1, &e), 0);
	assert_int_equal(policy_check_quota(&p, RULE_HOST_MEMORY, 2 * GiB, 0, &e), 0);
	assert_int_equal(policy_check_quota(&p, RULE_HOST_MEMORY, 2 * GiB, 1, &e), -EDQUOT);
	assert_int_equal(policy_check_quota(&p, RULE_HOST_MEMORY, 2, UINT64_MAX, &e), -EDQUOT);
	assert_says(
		policy_check_quota(&p, RULE_HOST_MEMORY, 1023 * MiB, MiB + 1, &e), EDQUOT,
		"over quota: uid 1001 holds 1023 MiB and asks for 1048577 bytes more: t.conf:2: "
		"[user alice] host_memory = 1 GiB");
}

TEST(a_long_path_or_list_leaves_room_for_the_rule)
{
	char path[1000], text[1000] = "[user alice]\nports = 1";
	struct config *c;

	snprintf(path, sizeof(path), "%0900d/gpudxd.conf", 0);
	for (unsigned i = 1; i < MAX_PORT_RANGES; i++)
		snprintf(text + strlen(text), 8, ",%u", 1000 * i);
	assert_int_equal(config_parse(path, text, strlen(text), &sample_host, &c, &e), 0);
	resolve(c, ALICE, 1);
	config_free(c);
	assert_int_equal(policy_check_port(&p, 2, &e), -EACCES);
	assert_contains(e.message, "0/gpudxd.conf:2: [user alice] ports = 1, 1000, 2000");
	assert_string_equal(strrchr(e.message, ','), ", ...");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_no_file_only_administrators_are_served),
		cmocka_unit_test(a_stranger_may_do_nothing),
		cmocka_unit_test(the_user_wins_then_groups_in_file_order_then_defaults),
		cmocka_unit_test(only_a_user_section_limits_an_administrator),
		cmocka_unit_test(ports),
		cmocka_unit_test(destinations),
		cmocka_unit_test(quotas),
		cmocka_unit_test(a_long_path_or_list_leaves_room_for_the_rule),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
