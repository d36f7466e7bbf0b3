/* What needs a network of its own: IPv6, multicast, routes and MTUs. Nothing leaves it. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "tests/harness/host.h"

#define LINK "veth0"

static const struct family {
	const char *group, *host, *other_host; /* the URLs put IPv6 in brackets */
	const char *sender, *other_sender;
} families[] = {
	{ "232.1.2.3", "232.1.2.3", "232.1.2.4", "10.0.0.1", "10.0.0.2" },
	{ "ff35::8000:1", "[ff35::8000:1]", "[ff35::8000:2]", "fd00::1", "fd00::2" },
};

static bool isolated;

static bool unshare_network(void)
{
	uid_t uid = geteuid();
	autoclose int map = -1;

	if (unshare(CLONE_NEWNET) == 0)
		return true;
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
		return false;
	map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	return map >= 0 && dprintf(map, "0 %u 1", uid) > 0;
}

/* Sends one request: a fixed part and one attribute. */
static void netlink(uint16_t type, const void *fixed, size_t fixed_size, uint16_t attribute,
		    const void *value, size_t size)
{
	autoclose int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct nlmsghdr message[32] = { {
		.nlmsg_len = (uint32_t)(NLMSG_SPACE(fixed_size) + RTA_SPACE(size)),
		.nlmsg_type = type,
		.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE,
	} };
	struct rtattr *a = (struct rtattr *)((char *)message + NLMSG_SPACE(fixed_size));
	int error;

	assert_errno_ok(fd);
	memcpy(message + 1, fixed, fixed_size);
	*a = (struct rtattr){ (uint16_t)RTA_LENGTH(size), attribute };
	memcpy(a + 1, value, size);
	assert_errno_ok(send(fd, message, message->nlmsg_len, 0));
	assert_errno_ok(recv(fd, message, sizeof(message), 0));
	memcpy(&error, message + 1, sizeof(error));
	if (error)
		failf("netlink request %u: %s", type, strerror(-error));
}

static void set_link(const char *name, uint32_t mtu)
{
	struct ifinfomsg link = { .ifi_index = (int)if_nametoindex(name),
				  .ifi_flags = IFF_UP,
				  .ifi_change = IFF_UP };

	netlink(RTM_SETLINK, &link, sizeof(link), IFLA_MTU, &mtu, sizeof(mtu));
}

static void add_address(const char *ip)
{
	bool v6 = strchr(ip, ':');
	struct ifaddrmsg address = { v6 ? AF_INET6 : AF_INET, v6 ? 64 : 24, IFA_F_NODAD, 0,
				     if_nametoindex(LINK) };
	struct gpudx_address parsed = address_of(ip, 0);

	netlink(RTM_NEWADDR, &address, sizeof(address), IFA_LOCAL, parsed.ip + (v6 ? 0 : 12),
		v6 ? 16 : 4);
	parsed.scope = address.ifa_index;
	await(udp_try_bind(parsed) == 0);
}

static bool link_runs(void)
{
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_name = LINK };

	return ioctl(fd, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_RUNNING;
}

static int make_network(void **state)
{
	struct {
		struct rtattr head;
		char name[4];
	} kind = { { sizeof(kind), IFLA_INFO_KIND }, { 'v', 'e', 't', 'h' } };

	(void)state;
	isolated = unshare_network();
	if (!isolated)
		return 0;
	netlink(RTM_NEWLINK, &(struct ifinfomsg){ 0 }, sizeof(struct ifinfomsg), IFLA_LINKINFO,
		&kind, sizeof(kind));
	set_link("lo", 65536);
	set_link("veth1", 1500);
	set_link(LINK, 1500);
	await(link_runs());
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		add_address(families[i].sender);
		add_address(families[i].other_sender);
	}
	add_address("fe80::1");
	return 0;
}

static void need_network(void)
{
	if (!isolated)
		skip();
}

TEST(ipv6_works_both_ways)
{
	static const uint32_t sizes[] = { 0, 1, 1452, 8192, 65507 };
	struct gpudx_queue *rx, *reply, *tx;
	int fd;

	need_network();
	fd = udp_open("::1");
	rx = open_rx("udp://[::1]:0", NULL);
	reply = open_tx(NULL, OPTIONS(.from = rx));
	tx = open_tx(udp_url(fd, ""), NULL);
	assert_contains(info_of(rx).url, "udp://[::1]:");

	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		udp_send(fd, info_of(rx).local, i, sizes[i]);
		assert_address(expect_packet(rx, i, sizes[i]).peer, udp_address(fd));
		send_packet(reply, i, sizes[i], udp_address(fd));
		assert_address(udp_expect(fd, i, sizes[i])->from, info_of(rx).local);
	}
	udp_send(fd, info_of(rx).local, 0, 65527); /* IPv6's largest */
	expect_packet(rx, 0, 65527);

	udp_send_train(fd, info_of(rx).local, 0, 9, 1001, 7);
	for (uint32_t i = 0; i < 9; i++)
		expect_packet(rx, i, i < 8 ? 1001 : 7);
	send_together(tx, (uint32_t[]){ 1001, 1001, 1001, 7 }, 4);
	for (uint32_t i = 0; i < 4; i++)
		udp_expect(fd, i, i < 3 ? 1001 : 7);
}

TEST(the_ipv6_wildcard_serves_both_families)
{
	static const char *const clients[] = { "127.0.0.1", "::1" };
	struct gpudx_queue *rx, *tx;

	need_network();
	rx = open_rx("udp://[::]:0", NULL);
	tx = open_tx(NULL, OPTIONS(.from = rx));
	for (uint32_t i = 0; i < ARRAY_SIZE(clients); i++) {
		int fd = udp_open(clients[i]);

		udp_send(fd, address_of(clients[i], info_of(rx).local.port), i, 10);
		assert_address(expect_packet(rx, i, 10).peer, udp_address(fd));
		send_packet(tx, i, 20, udp_address(fd));
		udp_expect(fd, i, 20);
	}
}

TEST(a_link_local_peer_keeps_its_interface)
{
	struct gpudx_address to, peer;
	struct gpudx_queue *rx;
	int fd;

	need_network();
	rx = open_rx("udp://[fe80::1]:0?iface=" LINK, NULL);
	fd = udp_open("::");
	to = address_of("fe80::1", info_of(rx).local.port);
	to.scope = if_nametoindex(LINK);

	udp_send(fd, to, 1, 10);
	peer = expect_packet(rx, 1, 10).peer;
	assert_int_equal(peer.scope, to.scope);
	send_packet(open_tx(NULL, OPTIONS(.from = rx)), 2, 10, peer);
	assert_address(udp_expect(fd, 2, 10)->from, to);
}

TEST(a_queue_on_one_interface_hears_no_other)
{
	struct gpudx_queue *rx;

	need_network();
	rx = open_rx("udp://0.0.0.0:6000?iface=" LINK, NULL);
	udp_send(udp_open("127.0.0.1"), address_of("127.0.0.1", 6000), 1, 10);
	udp_send(udp_open("10.0.0.2"), address_of("10.0.0.1", 6000), 2, 10);
	expect_packet(rx, 2, 10);
	assert_no_packet(rx);
}

static const char *group_url(const char *host, const char *iface, const char *more,
			     const char *value)
{
	static char url[128];

	snprintf(url, sizeof(url), "udp://%s:6000?iface=%s%s%s", host, iface, more, value);
	return url;
}

static int group_sender(const char *ip)
{
	struct ip_mreqn link = { .imr_ifindex = (int)if_nametoindex(LINK) };
	int fd = udp_open(ip);

	if (strchr(ip, ':'))
		assert_errno_ok(setsockopt(fd, SOL_IPV6, IPV6_MULTICAST_IF, &link.imr_ifindex,
					   sizeof(int)));
	else
		assert_errno_ok(setsockopt(fd, SOL_IP, IP_MULTICAST_IF, &link, sizeof(link)));
	return fd;
}

TEST(every_member_of_a_group_gets_its_packets_and_no_others)
{
	need_network();
	for (const struct family *f = families; f < families + ARRAY_SIZE(families); f++) {
		struct gpudx_queue *first = open_rx(group_url(f->host, LINK, "", ""), NULL);
		struct gpudx_queue *second = open_rx(group_url(f->host, LINK, "", ""), NULL);
		struct gpudx_queue *other = open_rx(group_url(f->other_host, LINK, "", ""), NULL);
		struct gpudx_queue *elsewhere = open_rx(group_url(f->host, "lo", "", ""), NULL);
		int fd = group_sender(f->sender);

		udp_send_train(fd, address_of(f->group, 6000), 0, 5, 700, 3);
		for (uint32_t i = 0; i < 5; i++) {
			assert_address(expect_packet(first, i, i < 4 ? 700 : 3).peer,
				       udp_address(fd));
			expect_packet(second, i, i < 4 ? 700 : 3);
		}
		gpudx_queue_close(first);
		udp_send(fd, address_of(f->group, 6000), 5, 10);
		expect_packet(second, 5, 10);
		assert_no_packet(other);
		assert_no_packet(elsewhere);
	}
}

TEST(a_source_specific_member_hears_that_source_alone)
{
	need_network();
	for (const struct family *f = families; f < families + ARRAY_SIZE(families); f++) {
		struct gpudx_queue *any = open_rx(group_url(f->host, LINK, "", ""), NULL);
		struct gpudx_queue *one =
			open_rx(group_url(f->host, LINK, "&source=", f->sender), NULL);

		udp_send(group_sender(f->other_sender), address_of(f->group, 6000), 0, 10);
		expect_packet(any, 0, 10);
		udp_send(group_sender(f->sender), address_of(f->group, 6000), 1, 10);
		expect_packet(any, 1, 10);
		expect_packet(one, 1, 10);
	}
}

/* Both ends of the link have a route for groups, so one of the two is not the kernel's choice. */
TEST(a_zone_is_the_interface_of_a_group)
{
	static const char *const links[] = { LINK, "veth1" };
	struct gpudx_queue *rx;

	need_network();
	for (uint32_t i = 0; i < ARRAY_SIZE(links); i++) {
		char url[64];

		snprintf(url, sizeof(url), "udp://[ff12::%u%%%s]:6000", i + 1, links[i]);
		rx = open_rx(url, NULL);
		udp_send(group_sender("fd00::1"), address_of(i ? "ff12::2" : "ff12::1", 6000), i,
			 10);
		expect_packet(rx, i, 10);
	}
	assert_fails(gpudx_rx_open(tenant, "udp://[fe80::1%" LINK "]:0?iface=lo", NULL, &rx),
		     EINVAL, "different interfaces");
}

/* A kernel socket that has joined the group, and reports hop limits. */
static int member_socket(const struct family *f)
{
	struct gpudx_address group = address_of(f->group, 0);
	bool v6 = strchr(f->group, ':');
	int fd = udp_open(v6 ? "::" : "0.0.0.0"), level = v6 ? SOL_IPV6 : SOL_IP;
	struct group_req request = { if_nametoindex(LINK),
				     { .ss_family = v6 ? AF_INET6 : AF_INET } };

	if (v6)
		memcpy(&((struct sockaddr_in6 *)&request.gr_group)->sin6_addr, group.ip, 16);
	else
		memcpy(&((struct sockaddr_in *)&request.gr_group)->sin_addr, group.ip + 12, 4);
	assert_errno_ok(setsockopt(fd, level, MCAST_JOIN_GROUP, &request, sizeof(request)));
	assert_errno_ok(setsockopt(fd, level, v6 ? IPV6_RECVHOPLIMIT : IP_RECVTTL, &(int){ 1 },
				   sizeof(int)));
	return fd;
}

TEST(packets_go_to_a_group_with_the_ttl_asked_for)
{
	need_network();
	for (const struct family *f = families; f < families + ARRAY_SIZE(families); f++) {
		int fd = member_socket(f);
		struct gpudx_queue *tx;
		char url[128];

		snprintf(url, sizeof(url), "udp://%s:%u?iface=" LINK "&ttl=9", f->host,
			 udp_address(fd).port);
		tx = open_tx(url, NULL);
		send_packet(tx, 1, 500, OWN_DESTINATION);
		assert_int_equal(udp_expect(fd, 1, 500)->ttl, 9);
	}
}

TEST(packets_without_a_route_or_a_right_are_dropped_by_cause)
{
	struct gpudx_queue_stats stats;
	struct gpudx_queue *tx;
	int fd;

	need_network();
	fd = udp_open("10.0.0.1");
	tx = open_tx(udp_url(fd, ""), NULL);
	for (uint32_t i = 0; i < 3; i++)
		send_packet(tx, i, 10, address_of("192.0.2.1", 9));
	for (uint32_t i = 0; i < 2; i++)
		send_packet(tx, i, 10, address_of("10.0.0.255", 9)); /* broadcast */
	send_packet(tx, 7, 10, OWN_DESTINATION);
	udp_expect(fd, 7, 10);

	stats = flushed_stats(tx);
	assert_int_equal(stats.dropped_unreachable, 3);
	assert_int_equal(stats.dropped_refused, 2);
	assert_int_equal(stats.packets, 1);
}

/* When ARP gives up, each packet that waited for it comes back as an ICMP report. */
TEST(a_silent_neighbour_costs_no_other_packet)
{
	autoclose int setting = -1;
	struct gpudx_queue *rx, *tx;
	struct pollfd last;
	int fd;

	need_network();
	setting = open("/proc/sys/net/ipv4/neigh/" LINK "/retrans_time_ms", O_WRONLY | O_CLOEXEC);
	assert_errno_ok(write(setting, "100", 3));
	fd = udp_open("10.0.0.1");
	rx = open_rx("udp://10.0.0.1:0", NULL);
	tx = open_tx(udp_url(fd, "?gso=off"), OPTIONS(.from = rx));
	gpudx_queue_close(rx); /* or it would read the reports too */
	for (uint32_t i = 0; i < 200; i++)
		send_packet(tx, i, 10, address_of("10.0.0.9", 9));
	assert_int_equal(flushed_stats(tx).packets, 200);

	last = (struct pollfd){ .fd = udp_open("10.0.0.1") };
	assert_errno_ok(setsockopt(last.fd, SOL_IP, IP_RECVERR, &(int){ 1 }, sizeof(int)));
	udp_send(last.fd, address_of("10.0.0.9", 9), 0, 10);
	assert_int_equal(poll(&last, 1, PATIENCE / GPUDX_MS), 1);
	send_packet(tx, 7, 10, OWN_DESTINATION);
	assert_int_equal(flushed_stats(tx).dropped, 0);
	udp_expect(fd, 7, 10);
}

TEST(addresses_that_this_host_lacks_are_explained)
{
	struct gpudx_queue *q;

	need_network();
	assert_fails(gpudx_rx_open(tenant, "udp://192.0.2.1:5000", NULL, &q), EADDRNOTAVAIL,
		     "192.0.2.1");
	assert_fails(gpudx_rx_open(tenant, "udp://239.1.2.3:5000", NULL, &q), ENODEV, "iface");
	assert_fails(gpudx_rx_open(tenant, "udp://239.1.2.3:5000?iface=nope0", NULL, &q), ENODEV,
		     "nope0");
	assert_int_equal(daemon_usage().queues, 0);
}

/* Linux refuses a GSO send whose packets exceed the MTU, but fragments them one by one. */
TEST(packets_over_the_mtu_still_arrive)
{
	static const uint32_t sizes[] = { 3000, 3000, 3000, 1000, 1000, 1253, 1253, 1233, 1233, 9 };
	static const char *const hosts[] = { "127.0.0.1", "::1" };

	need_network();
	set_link("lo", 1280);
	for (size_t host = 0; host < ARRAY_SIZE(hosts); host++) {
		int fd = udp_open(hosts[host]);
		struct gpudx_queue *tx = open_tx(udp_url(fd, ""), NULL);

		for (int round = 0; round < 2; round++) {
			send_together(tx, sizes, ARRAY_SIZE(sizes));
			for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++)
				udp_expect(fd, i, sizes[i]);
		}
		assert_int_equal(flushed_stats(tx).dropped, 0);
	}
	set_link("lo", 65536);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(ipv6_works_both_ways),
		daemon_test(the_ipv6_wildcard_serves_both_families),
		daemon_test(a_link_local_peer_keeps_its_interface),
		daemon_test(a_queue_on_one_interface_hears_no_other),
		daemon_test(every_member_of_a_group_gets_its_packets_and_no_others),
		daemon_test(a_source_specific_member_hears_that_source_alone),
		daemon_test(a_zone_is_the_interface_of_a_group),
		daemon_test(packets_go_to_a_group_with_the_ttl_asked_for),
		daemon_test(packets_without_a_route_or_a_right_are_dropped_by_cause),
		daemon_test(a_silent_neighbour_costs_no_other_packet),
		daemon_test(addresses_that_this_host_lacks_are_explained),
		daemon_test(packets_over_the_mtu_still_arrive),
	};

	(void)argc;
	return run_tests_matching(argv, tests, make_network);
}
