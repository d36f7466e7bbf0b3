/* The PCIe links between each card and the processor. */
#include "doctor/pci.h"

/* Zero where the kernel does not know. */
struct link {
	double speed; /* GT/s */
	int width;
};

/* `which` is "current" or "max". A speed reads "16.0 GT/s PCIe", "8 GT/s" or "Unknown". */
static struct link read_link(const struct doctor *d, const char *address, const char *which)
{
	struct text text;
	double speed =
		strtod(read_text(d, PCI_FILE(address, PATH("%s_link_speed", which)), &text), NULL);
	int64_t width = read_number(d, PCI_FILE(address, PATH("%s_link_width", which)));

	if (!(speed >= 2.5 && speed <= 1024) || width < 1 || width > 32)
		return (struct link){ 0 };
	return (struct link){ speed, (int)width };
}

/* Of bytes, roughly: the first two generations spend 2 bits in 10 on their line code. */
static double capacity(struct link link)
{
	return link.speed * link.width * (link.speed < 8 ? 0.8 : 1);
}

/* Judges the link above chain[i], which runs at `now`. Returns whether all is well. */
static bool check_link(struct doctor *d, const struct card *card, int i, struct link now)
{
	struct link wanted = read_link(d, card->address, "max");
	struct link best = read_link(d, card->chain[i], "max");
	struct link port = i > 0 ? read_link(d, card->chain[i - 1], "max") : best;
	bool own = i == card->depth - 1;
	const char *which = own ? "its link" : PATH("the link above %s", card->chain[i]);

	if (port.width)
		best = (struct link){ MIN(best.speed, port.speed), MIN(best.width, port.width) };

	if (now.width < best.width)
		report(d, WARNING, "reseat the card or riser, and check the slot's bifurcation",
		       "%s runs at x%d, though both ends can do x%d", which, now.width, best.width);
	else if (now.speed < best.speed && own && card->is_gpu)
		report(d, NOTE, "look again under load, since an idle GPU slows its link",
		       "%s runs at %g GT/s, though both ends can do %g", which, now.speed,
		       best.speed);
	else if (now.speed < best.speed)
		report(d, WARNING,
		       "check the slot's PCIe generation in the firmware, and any riser",
		       "%s runs at %g GT/s, though both ends can do %g", which, now.speed,
		       best.speed);
	else if (capacity(now) < capacity(wanted))
		report(d, WARNING, "move the card to a faster or wider slot",
		       "%s is limited to %g GT/s x%d, and the card can do %g GT/s x%d", which,
		       now.speed, now.width, wanted.speed, wanted.width);
	else
		return true;
	return false;
}

static void check_chain(struct doctor *d, const struct card *card)
{
	struct link own = read_link(d, card->address, "current");
	bool well = true;
	int above = 0;

	about(d, "pcie", card->label);
	if (!own.width) {
		report(d, NOTE, NULL, "the kernel shows no PCIe link, as in some virtual machines");
		return;
	}
	/* A switch is two bridges with no link between them, so links are two steps apart. */
	for (int i = card->depth - 1; i >= 0; i -= 2) {
		struct link now = read_link(d, card->chain[i], "current");

		if (!now.width)
			continue;
		well &= check_link(d, card, i, now);
		above += i < card->depth - 1;
	}
	if (well)
		report(d, OK, NULL, "%g GT/s x%d%s", own.speed, own.width,
		       above ? ", and no link above it is slower" : "");
}

void check_links(struct doctor *d, const struct pci_list *pci)
{
	for_each_card(card, pci)
		if (!card->is_virtio)
			check_chain(d, card);
}
