#include "drivers/net/rtnl.h"

#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#define LINK_HAS_CARRIER 0x10000 /* IFF_LOWER_UP, whose header clashes with libc's */

/* Its attributes cannot fail to fit: libnl gives a message a page. */
static struct nl_msg *question(int type, int flags, void *header, size_t size)
{
	struct nl_msg *m = nlmsg_alloc_simple(type, flags);

	if (m)
		nlmsg_append(m, header, size, NLMSG_ALIGNTO);
	return m;
}

static void put_address(struct nl_msg *m, int type, const struct gpudx_address *a)
{
	int size = address_is_v4(a) ? 4 : 16;

	if (m)
		nla_put(m, type, size, a->ip + 16 - size);
}

static void read_address(const void *bytes, int size, struct gpudx_address *a)
{
	*a = (struct gpudx_address){ .ip = { [10] = 0xff, 0xff } };
	if (size == 4 || size == 16)
		memcpy(a->ip + 16 - size, bytes, (size_t)size);
}

/* Frees the question. The caller frees the answer, whatever the result. */
static int ask(struct nl_sock *line, struct nl_msg *m, struct nlmsghdr **answer)
{
	struct sockaddr_nl sender;
	int r = m ? nl_send_auto(line, m) : -1;
	uint32_t number = m ? nlmsg_hdr(m)->nlmsg_seq : 0;

	nlmsg_free(m);
	if (r < 0)
		return -ENOMEM;
	do {
		free(*answer);
		*answer = NULL;
		if (nl_recv(line, &sender, (unsigned char **)answer, NULL) <= 0 || !*answer)
			return -EIO;
	} while (sender.nl_pid || (*answer)->nlmsg_seq != number);
	if ((*answer)->nlmsg_type == NLMSG_ERROR)
		return ((struct nlmsgerr *)nlmsg_data(*answer))->error;
	return 0;
}

static struct nlattr *inside(struct nlattr *nest, int type)
{
	return nest ? nla_find(nla_data(nest), nla_len(nest), type) : NULL;
}

static uint32_t number_in(struct nlattr *a)
{
	return a ? nla_get_u32(a) : 0;
}

static bool read_mac(struct nlattr *a, uint8_t mac[ETH_ALEN])
{
	return a && nla_len(a) == ETH_ALEN && nla_memcpy(mac, a, ETH_ALEN);
}

int rtnl_ask_link(struct nl_sock *line, unsigned iface, struct link_facts *ret)
{
	struct ifinfomsg header = { .ifi_index = (int)iface };
	autofree struct nlmsghdr *answer = NULL;
	struct nlattr *a[IFLA_MAX + 1], *kind, *id, *protocol;
	struct rtnl_link_stats64 stats = { 0 };
	int r = ask(line, question(RTM_GETLINK, 0, &header, sizeof(header)), &answer);

	if (r || nlmsg_parse(answer, sizeof(header), a, IFLA_MAX, NULL) < 0)
		return r ? r : -EIO;
	memcpy(&header, nlmsg_data(answer), sizeof(header));
	*ret = (struct link_facts){ .mtu = number_in(a[IFLA_MTU]),
				    .up = header.ifi_flags & LINK_HAS_CARRIER };
	ret->ethernet = header.ifi_type == ARPHRD_ETHER && read_mac(a[IFLA_ADDRESS], ret->mac);
	nla_memcpy(&stats, a[IFLA_STATS64], sizeof(stats));
	ret->missed = stats.rx_missed_errors;

	kind = inside(a[IFLA_LINKINFO], IFLA_INFO_KIND);
	if (!kind || nla_strcmp(kind, "vlan") != 0 || a[IFLA_LINK_NETNSID])
		return 0;
	id = inside(inside(a[IFLA_LINKINFO], IFLA_INFO_DATA), IFLA_VLAN_ID);
	protocol = inside(inside(a[IFLA_LINKINFO], IFLA_INFO_DATA), IFLA_VLAN_PROTOCOL);
	if (id && protocol && nla_get_u16(protocol) == htons(ETHERTYPE_VLAN)) {
		ret->parent = number_in(a[IFLA_LINK]);
		ret->vlan = nla_get_u16(id);
	}
	return 0;
}

struct nl_sock *rtnl_open(void)
{
	struct nl_sock *line = nl_socket_alloc();

	if (!line || nl_connect(line, NETLINK_ROUTE) < 0) {
		nl_socket_free(line);
		return NULL;
	}
	nl_socket_disable_auto_ack(line);
	return line;
}

int rtnl_ask_link_once(unsigned iface, struct link_facts *ret)
{
	struct nl_sock *line = rtnl_open();
	int r = line ? rtnl_ask_link(line, iface, ret) : -EIO;

	nl_socket_free(line);
	return r;
}

int rtnl_ask_route(struct nl_sock *line, const struct gpudx_address *from,
		   const struct gpudx_address *to, unsigned iface, struct route_facts *ret)
{
	uint8_t bits = address_is_v4(to) ? 32 : 128;
	struct rtmsg header = { .rtm_family = (uint8_t)address_family(to),
				.rtm_dst_len = bits,
				.rtm_src_len = from ? bits : 0 };
	struct nl_msg *m = question(RTM_GETROUTE, 0, &header, sizeof(header));
	autofree struct nlmsghdr *answer = NULL;
	struct nlattr *a[RTA_MAX + 1];
	int r;

	put_address(m, RTA_DST, to);
	if (from)
		put_address(m, RTA_SRC, from);
	if (m && iface)
		nla_put_u32(m, RTA_OIF, iface);
	r = ask(line, m, &answer);
	if (r || nlmsg_parse(answer, sizeof(header), a, RTA_MAX, NULL) < 0)
		return r ? r : -EIO;

	*ret = (struct route_facts){ .type = ((struct rtmsg *)nlmsg_data(answer))->rtm_type,
				     .iface = number_in(a[RTA_OIF]),
				     .mtu = number_in(inside(a[RTA_METRICS], RTAX_MTU)),
				     .next = *to };
	if (from)
		ret->source = *from;
	else if (a[RTA_PREFSRC])
		read_address(nla_data(a[RTA_PREFSRC]), nla_len(a[RTA_PREFSRC]), &ret->source);
	else
		return -EADDRNOTAVAIL;
	if (a[RTA_GATEWAY])
		read_address(nla_data(a[RTA_GATEWAY]), nla_len(a[RTA_GATEWAY]), &ret->next);
	if (a[RTA_VIA])
		read_address(((struct rtvia *)nla_data(a[RTA_VIA]))->rtvia_addr,
			     nla_len(a[RTA_VIA]) - (int)sizeof(struct rtvia), &ret->next);
	return 0;
}

struct neighbour_facts rtnl_ask_neighbour(struct nl_sock *line, unsigned iface,
					  const struct gpudx_address *address)
{
	struct ndmsg header = { .ndm_family = (uint8_t)address_family(address),
				.ndm_ifindex = (int)iface };
	struct nl_msg *m = question(RTM_GETNEIGH, 0, &header, sizeof(header));
	struct neighbour_facts facts = { .state = NUD_NONE };
	autofree struct nlmsghdr *answer = NULL;

	put_address(m, NDA_DST, address);
	if (ask(line, m, &answer) == 0) {
		facts.state = ((struct ndmsg *)nlmsg_data(answer))->ndm_state;
		/* The kernel tells an address only while it would use it. */
		facts.known =
			read_mac(nlmsg_find_attr(answer, sizeof(header), NDA_LLADDR), facts.mac);
	}
	return facts;
}

int rtnl_use_neighbour(struct nl_sock *line, unsigned iface, const struct gpudx_address *address)
{
	struct ndmsg header = { .ndm_family = (uint8_t)address_family(address),
				.ndm_ifindex = (int)iface,
				.ndm_flags = NTF_USE };
	struct nl_msg *m =
		question(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_ACK, &header, sizeof(header));
	autofree struct nlmsghdr *answer = NULL;

	put_address(m, NDA_DST, address);
	return ask(line, m, &answer);
}
