#include "drivers/dpdk/tap.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "common/text.h"

#define CARRIER_PATIENCE_MS 200

static bool read_prefix(char *text, struct prefix *ret)
{
	char *host = strsep(&text, "/");
	bool v4 = !strchr(host, ':');
	uint64_t length;

	*ret = (struct prefix){ .address.ip = { [10] = 0xff, 0xff } };
	if (!text || !text_to_number(text, v4 ? 32 : 128, &length) ||
	    inet_pton(v4 ? AF_INET : AF_INET6, host, ret->address.ip + (v4 ? 12 : 0)) != 1)
		return false;
	ret->length = (uint8_t)length;
	return v4 == address_is_v4(&ret->address) && !address_is_any(&ret->address) &&
	       !address_is_multicast(&ret->address);
}

int prefixes_parse(const char *text, struct prefix list[MAX_PREFIXES], struct error *error)
{
	int count = 0;

	while (text && *(text += strspn(text, ", \t"))) {
		int length = (int)strcspn(text, ", \t");
		char word[ADDRESS_TEXT_ROOM];

		if (count == MAX_PREFIXES)
			return fail(error, EINVAL, "there may be %d at most", MAX_PREFIXES);
		if (snprintf(word, sizeof(word), "%.*s", length, text) >= (int)sizeof(word) ||
		    !read_prefix(word, &list[count++]))
			return fail(error, EINVAL,
				    "'%.*s' is not an address and prefix such as 10.0.0.1/24",
				    length, text);
		text += length;
	}
	return count;
}

static int ask(unsigned iface, unsigned long call, struct ifreq *request)
{
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (!if_indextoname(iface, request->ifr_name))
		return errno == ENXIO ? -ENODEV : -errno;
	return ioctl(fd, call, request) < 0 ? -errno : 0;
}

int interface_mtu(unsigned iface)
{
	struct ifreq request = { 0 };
	int r = ask(iface, SIOCGIFMTU, &request);

	return r < 0 ? r : request.ifr_mtu;
}

int interface_is_running(unsigned iface)
{
	struct ifreq request = { 0 };
	int r = ask(iface, SIOCGIFFLAGS, &request);

	return r < 0 ? r : !!(request.ifr_flags & IFF_RUNNING);
}

/* Returns one of libnl's errors. */
static int add_address(struct nl_sock *line, unsigned iface, const struct prefix *p)
{
	struct nl_msg *m = nlmsg_alloc_simple(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE);
	struct ifaddrmsg header = { (uint8_t)address_family(&p->address), p->length, IFA_F_NODAD,
				    RT_SCOPE_UNIVERSE, iface };
	int size = address_is_v4(&p->address) ? 4 : 16;

	if (!m)
		return -NLE_NOMEM;
	nlmsg_append(m, &header, sizeof(header), NLMSG_ALIGNTO);
	nla_put(m, IFA_LOCAL, size, p->address.ip + 16 - size);
	return nl_send_sync(line, m);
}

static int add_addresses(unsigned iface, const char *text, struct error *error)
{
	struct prefix list[MAX_PREFIXES];
	int count = prefixes_parse(text, list, error), r;
	struct nl_sock *line;

	if (count <= 0)
		return count;
	line = nl_socket_alloc();
	r = line ? nl_connect(line, NETLINK_ROUTE) : -NLE_NOMEM;
	for (int i = 0; r >= 0 && i < count; i++)
		r = add_address(line, iface, &list[i]);
	nl_socket_free(line);
	return r < 0 ? fail(error, EIO, "cannot give the TAP %s: %s", text, nl_geterror(r)) : 0;
}

static int configure(const struct tap *tap, const char *name, uint32_t mtu, struct error *error)
{
	struct ifreq request = { .ifr_mtu = (int)mtu };
	int r = mtu ? ask(tap->iface, SIOCSIFMTU, &request) : 0;

	if (r == 0)
		r = ask(tap->iface, SIOCGIFFLAGS, &request);
	request.ifr_flags |= IFF_UP;
	if (r == 0)
		r = ask(tap->iface, SIOCSIFFLAGS, &request);
	/* Only now: brought up without one, it would seem to run before it can send. */
	tap_set_carrier(tap, false);
	errno = -r;
	return r < 0 ? fail_errno(error, "cannot set up %s, which takes CAP_NET_ADMIN", name) : 0;
}

int tap_open(struct tap *tap, const char *name, uint32_t mtu, const char *addresses,
	     struct error *error)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	autoclose int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct tap made = { fd, if_nametoindex(name) };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0) {
		made.iface = if_nametoindex(name);
		if (configure(&made, name, mtu, error) < 0 ||
		    add_addresses(made.iface, addresses, error) < 0)
			return error_result(error);
	} else if (!made.iface || (fd >= 0 && errno != EINVAL)) {
		return fail_errno(error, "cannot %s the TAP %s, which takes %s",
				  made.iface ? "attach to" : "make", name,
				  fd < 0 ? "/dev/net/tun"
					 : "CAP_NET_ADMIN and no other user of it");
	} else if (mtu || addresses) {
		return fail(error, EINVAL, "%s is no TAP, so set its %s with 'ip' instead", name,
			    mtu ? "MTU" : "addresses");
	} else {
		close_fd(&fd);
	}
	*tap = (struct tap){ take_fd(&fd), made.iface };
	return 0;
}

int tap_set_mac(const struct tap *tap, const uint8_t mac[ETH_ALEN], struct error *error)
{
	struct ifreq request = { .ifr_hwaddr.sa_family = ARPHRD_ETHER };

	memcpy(request.ifr_hwaddr.sa_data, mac, ETH_ALEN);
	if (ioctl(tap->fd, SIOCSIFHWADDR, &request) < 0)
		return fail_errno(error, "cannot give the TAP its port's MAC address");
	return 0;
}

void tap_set_carrier(const struct tap *tap, bool on)
{
	ioctl(tap->fd, TUNSETCARRIER, &(int){ on });
	/* The kernel drops what it sends until a moment later, such as a first ARP request. */
	for (int ms = 0; on && ms < CARRIER_PATIENCE_MS && !interface_is_running(tap->iface); ms++)
		usleep(1000);
}
