/*
 * The NIC's port. A rule becomes a classic BPF program, which runs twice: on a packet socket, to
 * take frames, and then in tc, to keep those from the kernel.
 */
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "tests/models/verbs/model.h"

#define MISS 0xff /* a jump that is yet to be aimed */
#define TAG_BYTES 4

struct program {
	struct sock_filter steps[48];
	uint16_t count;
};

static void emit(struct program *p, uint16_t code, uint32_t k, uint8_t yes, uint8_t no)
{
	REQUIRE(p->count < ARRAY_SIZE(p->steps));
	p->steps[p->count++] = (struct sock_filter){ code, yes, no, k };
}

static void expect(struct program *p, uint16_t load, uint32_t at, uint32_t value)
{
	emit(p, BPF_LD | load, at, 0, 0);
	emit(p, BPF_JMP | BPF_JEQ, value, 0, MISS);
}

static void expect_bytes(struct program *p, uint32_t at, const uint8_t *bytes, uint32_t size)
{
	for (uint32_t i = 0, word; i < size; i += 4) {
		i = MIN(i, size - 4);
		memcpy(&word, bytes + i, 4);
		expect(p, BPF_W | BPF_ABS, at + i, ntohl(word));
	}
}

/* The hardest case for a driver: it finds ports behind options, and in first fragments. */
static struct program compile(const struct match *m, uint32_t hit, uint32_t miss)
{
	uint32_t size = m->v4 ? 4 : 16, from = ETH_HLEN + (m->v4 ? 12 : 8);
	struct program p = { 0 };

	expect_bytes(&p, 0, m->mac, ETH_ALEN);
	expect(&p, BPF_H | BPF_ABS, 12, m->v4 ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	expect_bytes(&p, from + size, m->to, size);
	if (m->has_from)
		expect_bytes(&p, from, m->from, size);
	if (m->v4) {
		expect(&p, BPF_B | BPF_ABS, ETH_HLEN + 9, IPPROTO_UDP);
		emit(&p, BPF_LD | BPF_H | BPF_ABS, ETH_HLEN + 6, 0, 0);
		emit(&p, BPF_JMP | BPF_JSET, 0x1fff, MISS, 0);
		emit(&p, BPF_LDX | BPF_B | BPF_MSH, ETH_HLEN, 0, 0);
	} else {
		emit(&p, BPF_LDX | BPF_IMM, 40, 0, 0);
		emit(&p, BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 6, 0, 0);
		emit(&p, BPF_JMP | BPF_JEQ, IPPROTO_UDP, 5, 0);
		emit(&p, BPF_JMP | BPF_JEQ, IPPROTO_FRAGMENT, 1, 0);
		emit(&p, BPF_JMP | BPF_JEQ, IPPROTO_DSTOPTS, 0, MISS);
		expect(&p, BPF_B | BPF_ABS, ETH_HLEN + 40, IPPROTO_UDP);
		emit(&p, BPF_LDX | BPF_IMM, 48, 0, 0);
	}
	expect(&p, BPF_H | BPF_IND, ETH_HLEN + 2, m->port);
	emit(&p, BPF_RET, hit, 0, 0);
	for (uint16_t i = 0; i < p.count; i++) {
		if (p.steps[i].jt == MISS)
			p.steps[i].jt = (uint8_t)(p.count - i - 1);
		if (p.steps[i].jf == MISS)
			p.steps[i].jf = (uint8_t)(p.count - i - 1);
	}
	emit(&p, BPF_RET, miss, 0, 0);
	return p;
}

struct message {
	struct nlmsghdr head;
	struct tcmsg tc;
	uint8_t attributes[512];
};

static struct rtattr *put(struct message *m, uint16_t type, const void *data, size_t size)
{
	struct rtattr *a = (struct rtattr *)((uint8_t *)m + m->head.nlmsg_len);

	*a = (struct rtattr){ (uint16_t)RTA_LENGTH(size), type };
	memcpy(RTA_DATA(a), data, size);
	m->head.nlmsg_len += (uint32_t)RTA_SPACE(size);
	return a;
}

/* With an `id`, it is about that filter, and else about their queueing discipline. */
static struct message message_for(uint16_t type, uint16_t flags, uint16_t id)
{
	struct message m = {
		.head = { NLMSG_LENGTH(sizeof(m.tc)), type, flags | NLM_F_REQUEST | NLM_F_ACK, 0,
			  0 },
		.tc = { .tcm_ifindex = (int)wire_index(),
			.tcm_handle = id ? 0 : TC_H_MAKE(TC_H_CLSACT, 0),
			.tcm_parent = id ? TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS) : TC_H_CLSACT,
			.tcm_info = id ? (uint32_t)id << 16 | htons(ETH_P_ALL) : 0 },
	};

	put(&m, TCA_KIND, id ? "bpf" : "clsact", id ? sizeof("bpf") : sizeof("clsact"));
	return m;
}

static int ask(struct message *m)
{
	autoclose int line = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct {
		struct nlmsghdr head;
		struct nlmsgerr result;
	} reply;

	REQUIRE(line >= 0 && send(line, m, m->head.nlmsg_len, 0) > 0);
	REQUIRE(recv(line, &reply, sizeof(reply), 0) == sizeof(reply));
	return reply.result.error;
}

static void hide_from_kernel(const struct match *match, uint16_t id)
{
	struct program p = compile(match, TC_ACT_SHOT, (uint32_t)TC_ACT_UNSPEC);
	struct message m = message_for(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, 0);
	uint32_t flags = TCA_BPF_FLAG_ACT_DIRECT;
	struct rtattr *options;
	int r = ask(&m);

	REQUIRE(r == 0 || r == -EEXIST);
	m = message_for(RTM_NEWTFILTER, NLM_F_CREATE, id);
	options = put(&m, TCA_OPTIONS, "", 0);
	put(&m, TCA_BPF_OPS_LEN, &p.count, sizeof(p.count));
	put(&m, TCA_BPF_OPS, p.steps, p.count * sizeof(*p.steps));
	put(&m, TCA_BPF_FLAGS, &flags, sizeof(flags));
	options->rta_len = (uint16_t)((uint8_t *)&m + m.head.nlmsg_len - (uint8_t *)options);
	REQUIRE(ask(&m) == 0);
}

static void set(int fd, int level, int option, int value)
{
	REQUIRE(setsockopt(fd, level, option, &value, sizeof(value)) == 0);
}

static int bound(int fd, uint16_t protocol)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET,
				  .sll_protocol = htons(protocol),
				  .sll_ifindex = (int)wire_index() };

	REQUIRE(fd >= 0 && bind(fd, (struct sockaddr *)&to, sizeof(to)) == 0);
	return fd;
}

int wire_open_sender(void)
{
	return bound(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), 0);
}

int wire_divert(const struct match *match, uint16_t id)
{
	struct program p = compile(match, MOST_FRAME - TAG_BYTES, 0);
	struct sock_fprog filter = { p.count, p.steps };
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	REQUIRE(fd >= 0 &&
		setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0);
	set(fd, SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20);
	set(fd, SOL_PACKET, PACKET_AUXDATA, 1);
	set(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
	bound(fd, ETH_P_ALL);
	hide_from_kernel(match, id);
	return fd;
}

void wire_restore(uint16_t id)
{
	struct message m = message_for(RTM_DELTFILTER, 0, id);

	REQUIRE(ask(&m) == 0 || !wire_index());
}

uint32_t wire_read(int socket, uint8_t frame[MOST_FRAME], int *tag)
{
	_Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	struct iovec part = { frame, MOST_FRAME - TAG_BYTES };
	struct msghdr m = { .msg_iov = &part,
			    .msg_iovlen = 1,
			    .msg_control = control,
			    .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(socket, &m, 0);
	uint32_t size = (uint32_t)got;
	struct tpacket_auxdata facts;

	if (got <= 0)
		return 0;
	memcpy(&facts, control + CMSG_LEN(0), sizeof(facts));
	REQUIRE(!(facts.tp_status & TP_STATUS_CSUMNOTREADY));
	*tag = NO_TAG;
	if (facts.tp_status & TP_STATUS_VLAN_VALID) {
		uint16_t words[2] = { htons(ETHERTYPE_VLAN), htons(facts.tp_vlan_tci) };

		memmove(frame + 12 + TAG_BYTES, frame + 12, size - 12);
		memcpy(frame + 12, words, TAG_BYTES);
		*tag = facts.tp_vlan_tci;
		size += TAG_BYTES;
	}
	return size;
}
