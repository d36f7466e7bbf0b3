/* Links of the benchmark's own, made without the `ip` program. */
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/rtnetlink.h>
#include <linux/veth.h>

#include "nic.h"

int namespace_enter(void)
{
	int old = (int)must(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "open");

	if (unshare(CLONE_NEWNET) == 0)
		return old;
	close(old);
	return -1;
}

void namespace_leave(int old)
{
	must(setns(old, CLONE_NEWNET), "setns");
	close(old);
}

struct named_link {
	struct ifinfomsg link;
	struct rtattr attribute;
	char name[IF_NAMESIZE];
};

static struct named_link link_named(const char *name)
{
	struct named_link named = { .attribute = { RTA_LENGTH(IF_NAMESIZE), IFLA_IFNAME } };

	snprintf(named.name, sizeof(named.name), "%s", name);
	return named;
}

static void make_pair(const char *near, const char *far)
{
	enum {
		PEER = RTA_LENGTH(sizeof(struct named_link)),
		KIND = RTA_LENGTH(8)
	};
	struct {
		struct nlmsghdr header;
		struct named_link near;
		struct rtattr info, kind;
		char kind_name[8];
		struct rtattr data, peer;
		struct named_link far;
	} request = {
		{ sizeof(request), RTM_NEWLINK, NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE, 0, 0 },
		link_named(near),
		{ RTA_LENGTH(KIND + RTA_LENGTH(PEER)), IFLA_LINKINFO },
		{ KIND, IFLA_INFO_KIND },
		"veth",
		{ RTA_LENGTH(PEER), IFLA_INFO_DATA },
		{ PEER, VETH_INFO_PEER },
		link_named(far),
	};
	struct {
		struct nlmsghdr header;
		struct nlmsgerr answer;
	} reply = { 0 };
	int fd = (int)must(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "socket");

	must(send(fd, &request, sizeof(request), 0), "asking for a veth");
	must(recv(fd, &reply, sizeof(reply), 0), "asking for a veth");
	close(fd);
	if (reply.answer.error)
		fail("the kernel refused a veth, with error %d", -reply.answer.error);
}

static struct ifreq configure(const char *name, unsigned long call, struct ifreq request)
{
	int fd = (int)must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(fd, call, &request) < 0)
		fail("the interface %s: %s", name, strerror(errno));
	close(fd);
	return request;
}

void link_raise(const char *name)
{
	configure(name, SIOCSIFFLAGS, (struct ifreq){ .ifr_flags = IFF_UP });
}

void veth_make(const char *near, const char *far, in_addr_t address)
{
	union {
		struct sockaddr_in in;
		struct sockaddr any;
	} own = { .in = { .sin_family = AF_INET, .sin_addr = { address } } };

	make_pair(near, far);
	link_raise(near);
	link_raise(far);
	if (address)
		configure(near, SIOCSIFADDR, (struct ifreq){ .ifr_addr = own.any });
}

void link_set_mtu(const char *name, uint32_t mtu)
{
	configure(name, SIOCSIFMTU, (struct ifreq){ .ifr_mtu = (int)mtu });
}

void link_add_neighbour(const char *name, in_addr_t address, const struct ether_addr *mac)
{
	struct sockaddr_in in = { .sin_family = AF_INET, .sin_addr = { address } };
	struct arpreq request = { .arp_ha.sa_family = ARPHRD_ETHER,
				  .arp_flags = ATF_COM | ATF_PERM };
	int fd = (int)must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");

	memcpy(&request.arp_pa, &in, sizeof(in));
	memcpy(request.arp_ha.sa_data, mac, sizeof(*mac));
	snprintf(request.arp_dev, sizeof(request.arp_dev), "%s", name);
	must(ioctl(fd, SIOCSARP, &request), "adding a neighbour");
	close(fd);
}

uint32_t link_mtu(const char *name)
{
	return (uint32_t)configure(name, SIOCGIFMTU, (struct ifreq){ 0 }).ifr_mtu;
}

in_addr_t link_address(const char *name)
{
	struct ifreq answer = configure(name, SIOCGIFADDR, (struct ifreq){ 0 });
	struct sockaddr_in in;

	memcpy(&in, &answer.ifr_addr, sizeof(in));
	return in.sin_addr.s_addr;
}
