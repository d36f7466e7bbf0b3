/* Runs in the kernel, on every frame: UDP to a granted address and port goes to the daemon. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "drivers/xdp/grant.h"

#define IPV4_OFFSET 0x1fff
#define IPV6_OFFSET 0xfff8

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_GRANTS);
	__type(key, struct grant);
	__type(value, __u32);
} grants SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, MAX_HARDWARE_QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

struct extension {
	__u8 next, length;
	__be16 fragment;
};

/* These two return where the UDP header is, if the frame has one. The daemon judges the rest. */
static __always_inline void *read_v4(struct iphdr *ip, void *end, struct grant *to)
{
	if ((void *)(ip + 1) > end || ip->protocol != IPPROTO_UDP ||
	    ip->frag_off & bpf_htons(IPV4_OFFSET))
		return NULL;
	to->ip[2] = bpf_htonl(0xffff);
	to->ip[3] = ip->daddr;
	return (__u32 *)ip + ip->ihl;
}

static __always_inline void *read_v6(struct ipv6hdr *ip, void *end, struct grant *to)
{
	struct extension *more = (void *)(ip + 1);

	if ((void *)(more + 1) > end)
		return NULL;
	__builtin_memcpy(to->ip, &ip->daddr, sizeof(to->ip));
	if (ip->nexthdr == IPPROTO_UDP)
		return more;
	if (more->next != IPPROTO_UDP)
		return NULL;
	if (ip->nexthdr == IPPROTO_FRAGMENT)
		return more->fragment & bpf_htons(IPV6_OFFSET) ? NULL : (__u64 *)more + 1;
	if (ip->nexthdr == IPPROTO_HOPOPTS || ip->nexthdr == IPPROTO_DSTOPTS)
		return (__u64 *)more + 1 + more->length;
	return NULL;
}

SEC("xdp")
int gpudx_steer(struct xdp_md *frame)
{
	struct ethhdr *ethernet = (void *)(long)frame->data;
	void *end = (void *)(long)frame->data_end;
	struct grant to = { 0 };
	__be16 *ports = NULL;

	if ((void *)(ethernet + 1) > end)
		return XDP_PASS;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		ports = read_v4((void *)(ethernet + 1), end, &to);
	else if (ethernet->h_proto == bpf_htons(ETH_P_IPV6))
		ports = read_v6((void *)(ethernet + 1), end, &to);
	if (!ports || (void *)(ports + 2) > end)
		return XDP_PASS;

	to.port = ports[1];
	if (!bpf_map_lookup_elem(&grants, &to))
		return XDP_PASS;
	return (int)bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
}
