/* What lies between a GPU and a NIC: it decides how fast one reaches the other's memory. */
#include <endian.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>

#include "doctor/pci.h"

#define MOVE_THEM "put both under one PCIe switch, or at least on one socket"

/* From best to worst. */
enum distance {
	ONE_SWITCH,
	SWITCHES,
	ROOT_PORT,
	HOST_BRIDGE,
	SOCKET,
	UNKNOWN_SOCKETS,
	TWO_SOCKETS,
};

static const struct {
	enum level level;
	const char *text, *remedy;
} distances[] = {
	[ONE_SWITCH] = { OK, "under the same switch", NULL },
	[SWITCHES] = { OK, "under nested switches", NULL },
	[ROOT_PORT] = { OK, "under the same root port", NULL },
	[HOST_BRIDGE] = { NOTE,
			  "under the same host bridge, so direct traffic crosses the processor",
			  "for the full rate, put both under one PCIe switch" },
	[SOCKET] = { NOTE, "on the same socket, under different host bridges",
		     "for the full rate, put both under one PCIe switch" },
	[UNKNOWN_SOCKETS] = { NOTE, "under different host bridges, on unknown sockets", MOVE_THEM },
	[TWO_SOCKETS] = { WARNING, "on different sockets, where direct traffic is slow or fails",
			  MOVE_THEM },
};

static int shared_bridges(const struct card *a, const struct card *b)
{
	int n = 0;

	while (n < MIN(a->depth, b->depth) && strcmp(a->chain[n], b->chain[n]) == 0)
		n++;
	return n;
}

/* A socket can hold several NUMA nodes, so ask a node's first CPU. */
static int64_t socket_of(const struct doctor *d, int64_t node)
{
	int64_t cpu = read_number(d, PATH("/sys/devices/system/node/node%jd/cpulist", node));

	return read_number(
		d, PATH("/sys/devices/system/cpu/cpu%jd/topology/physical_package_id", cpu));
}

static enum distance distance(const struct doctor *d, const struct card *a, const struct card *b)
{
	int shared = shared_bridges(a, b);
	int64_t first, second;

	if (shared >= 2)
		return MAX(a->depth, b->depth) <= shared + 2 ? ONE_SWITCH : SWITCHES;
	if (shared == 1)
		return ROOT_PORT;
	if (a->host_bridge[0] && strcmp(a->host_bridge, b->host_bridge) == 0)
		return HOST_BRIDGE;
	if (a->node >= 0 && a->node == b->node)
		return SOCKET;
	first = socket_of(d, a->node);
	second = socket_of(d, b->node);
	if (first < 0 || second < 0)
		return UNKNOWN_SOCKETS;
	return first == second ? SOCKET : TWO_SOCKETS;
}

/* The nearest NIC to a GPU, or GPU to a NIC; or NULL. */
static const struct card *nearest(const struct doctor *d, const struct pci_list *pci,
				  const struct card *to)
{
	const struct card *best = NULL;

	for_each_card(card, pci)
		if (card->is_gpu != to->is_gpu && !card->is_virtio && !to->is_virtio &&
		    (!best || distance(d, card, to) < distance(d, best, to)))
			best = card;
	return best;
}

static bool read_config(int fd, unsigned offset, uint32_t *ret)
{
	uint32_t value;

	if (pread(fd, &value, sizeof(value), offset) != sizeof(value))
		return false;
	*ret = le32toh(value);
	return true;
}

/*
 * Returns 1 if a port sends peer traffic upstream, by the bits that the kernel's own peer-to-peer
 * code tests; 0 if not; or -1 if unreadable. It reads only registers that exist, since some chips
 * hang on the others.
 */
static int redirects(const struct doctor *d, const char *address)
{
	autoclose int fd = open_file(d, PCI_FILE(address, "config"));
	unsigned at = PCI_CFG_SPACE_SIZE;
	uint32_t word;

	/* Without CAP_SYS_ADMIN, the file ends after the standard header. */
	if (fd < 0 || !read_config(fd, PCI_STD_HEADER_SIZEOF, &word))
		return -1;
	for (int left = PCI_CFG_SPACE_EXP_SIZE / 8; left > 0 && at >= PCI_CFG_SPACE_SIZE; left--) {
		if (!read_config(fd, at, &word) || word == UINT32_MAX)
			break;
		if (PCI_EXT_CAP_ID(word) == PCI_EXT_CAP_ID_ACS) {
			/* The control register is the upper half of this word. */
			if (!read_config(fd, at + PCI_ACS_CAP, &word))
				return -1;
			return (word >> 16 & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC)) != 0;
		}
		at = PCI_EXT_CAP_NEXT(word);
	}
	return 0;
}

/* Where the two share no bridge, their traffic crosses the processor whatever ACS says. */
static void check_acs(struct doctor *d, const struct card *gpu, const struct card *nic)
{
	const struct card *const ends[] = { gpu, nic };
	int shared = shared_bridges(gpu, nic);
	char ports[2 * PCI_MAX_DEPTH * PCI_NAME_ROOM] = "";
	bool unread = false;
	size_t used = 0;

	if (shared == 0)
		return;
	for (int end = 0; end < 2; end++) {
		for (int i = shared - 1 + end; i < ends[end]->depth; i++) {
			int r = redirects(d, ends[end]->chain[i]);

			unread |= r < 0;
			if (r > 0)
				used += (size_t)snprintf(ports + used, sizeof(ports) - used, "%s%s",
							 used ? ";" : "", ends[end]->chain[i]);
		}
	}

	d->check = "acs";
	if (used)
		report(d, WARNING,
		       PATH("boot with \"pci=disable_acs_redir=%s\", unless virtual machines need "
			    "these devices kept apart",
			    ports),
		       "ACS on %s sends direct traffic round by the processor", ports);
	else if (unread)
		report(d, NOTE, "run this as root", "the bridges' ACS settings cannot be read");
	else
		report(d, OK, NULL, "no bridge between them redirects");
}

static void check_pair(struct doctor *d, const struct card *gpu, const struct card *nic,
		       enum level worst)
{
	enum distance how = distance(d, gpu, nic);

	about(d, "topology", PATH("%s, %s", gpu->label, nic->label));
	if (gpu->depth == 1 && nic->depth == 1 && how != TWO_SOCKETS)
		report(d, NOTE, "ask the host's administrator",
		       "neither is behind a bridge, so a virtual machine hides the real layout");
	else
		report(d, MIN(distances[how].level, worst), distances[how].remedy, "%s",
		       distances[how].text);
	check_acs(d, gpu, nic);
}

static void check_iommu(struct doctor *d, const struct pci_list *pci, bool has_pair)
{
	const struct card *first = NULL;
	int translated = 0, passed = 0, unknown = 0;

	for_each_card(card, pci) {
		struct text text;
		const char *type = read_text(d, PCI_FILE(card->address, "iommu_group/type"), &text);

		if (strcmp(type, "identity") == 0) {
			passed++;
		} else if (strcmp(type, "DMA") == 0 || strcmp(type, "DMA-FQ") == 0) {
			first = translated++ ? first : card;
		} else {
			unknown += exists(d, PCI_FILE(card->address, "iommu_group"));
		}
	}

	about(d, "iommu", "");
	if (first)
		report(d, has_pair ? WARNING : NOTE,
		       "boot with iommu.passthrough=1, if you trust the host's devices",
		       "it translates DMA for %d of %d cards, such as %s, which slows it and can "
		       "block direct traffic",
		       translated, pci->count, first->label);
	else if (unknown)
		report(d, NOTE, "look for 'Default domain type' in the kernel's log",
		       "on, in a mode that the kernel does not show");
	else if (pci->count)
		report(d, OK, NULL, "%s", passed ? "pass-through" : "off");
}

/* Every card shows once at least, with its nearest partner. */
void check_peers(struct doctor *d, const struct pci_list *pci)
{
	bool has_pair = false;

	for_each_card(card, pci) {
		const struct card *partner = nearest(d, pci, card);

		has_pair |= partner != NULL;
		if (partner && card->is_gpu)
			check_pair(d, card, partner, WARNING);
		/* A GPU that has a nearer NIC need not use this one. */
		else if (partner && nearest(d, pci, partner) != card)
			check_pair(d, partner, card, card->is_board ? WARNING : NOTE);
	}
	about(d, "topology", "");
	if (d->has_gpu && !has_pair)
		report(d, NOTE, "for a direct path, add a physical NIC, or pass one through",
		       "no physical NIC shows on PCI, so packets reach a GPU through host memory");
	check_iommu(d, pci, has_pair);
}
