/* What the driver `litepcie` needs, for each board in the daemon's configuration. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "doctor/pci.h"
#include "drivers/litepcie/layout.h"
#include "ini/outline.h"

#define MAX_BOARDS 16
#define USUAL_CONFIG "/etc/gpudx/gpudxd.conf"
#define SAME_BUILD "use the csr.csv of the build that is on the board"

static const char *value_or(const struct outline_device *board, const char *key, const char *usual)
{
	const char *value = outline_value(board, key);

	return value ? value : usual;
}

static bool check_map(struct doctor *d, const struct outline_device *board, struct layout *layout)
{
	struct board_keys keys = { .map = PATH("%s%s", d->root, value_or(board, "map", "")),
				   .dma_name = value_or(board, "dma_name", "pcie_dma"),
				   .msi_name = value_or(board, "msi_name", "pcie_msi") };
	struct error error;

	if (!outline_value(board, "map")) {
		report(d, PROBLEM, "add map = /etc/gpudx/csr.csv", "it has no register map");
		return false;
	}
	if (layout_load(&keys, layout, &error) < 0) {
		report(d, error.code == EACCES ? NOTE : PROBLEM,
		       error.code == EACCES ? "run this as root" : SAME_BUILD, "%s", error.message);
		return false;
	}
	report(d, OK, NULL, "the map is for '%s', with %u channel%s", layout->identifier,
	       layout->map.channels, layout->map.channels == 1 ? "" : "s");
	if (layout->map.address_bits == 64)
		report(d, OK, NULL, "64-bit addresses");
	else
		report(d, WARNING, "build it with add_pcie(..., address_width=64)",
		       "32-bit addresses reach no GPU unless an IOMMU translates, so queues are "
		       "staged");
	return true;
}

static bool check_binding(struct doctor *d, const char *address)
{
	const char *bind = PATH("driverctl set-override %s " GPUDX_LITEPCIE_NAME, address);
	struct text path;
	const char *driver = basename(resolve(d, PCI_FILE(address, "driver"), &path));

	if (!exists(d, "/sys/module/gpudx_litepcie"))
		report(d, PROBLEM, "install gpudx-litepcie-dkms, and modprobe " GPUDX_LITEPCIE_NAME,
		       "the module " GPUDX_LITEPCIE_NAME " is not loaded");
	if (!exists(d, PCI_FILE(address, "")))
		report(d, PROBLEM,
		       "check lspci; after loading a bitstream, rescan the bus or reboot warm",
		       "nothing is at %s", address);
	else if (!*driver)
		report(d, PROBLEM, bind, "no driver has taken %s", address);
	else if (strcmp(driver, GPUDX_LITEPCIE_NAME) != 0)
		report(d, PROBLEM, bind, "%s is bound to %s", address, driver);
	else
		return true;
	return false;
}

/* Reading registers disturbs no queue. `layout` may be NULL. */
static void check_node(struct doctor *d, const char *address, bool is_bound,
		       const struct layout *layout)
{
	const char *node = PATH(GPUDX_LITEPCIE_NODE "%s", address);
	autoclose int fd = open(PATH("%s%s", d->root, node), O_RDWR | O_NONBLOCK | O_CLOEXEC);
	uint32_t words[IDENTIFIER_ROOM] = { 0 };
	struct gpudx_litepcie_read read = { (uintptr_t)words, layout ? layout->identifier_at : 0,
					    IDENTIFIER_ROOM, 0 };
	struct error error;

	if (fd < 0 && !is_bound)
		return;
	if (fd < 0 && errno == ENOENT)
		report(d, PROBLEM, "look in the kernel's log; give a container the device",
		       "there is no %s", node);
	else if (fd < 0)
		report(d, NOTE, "run this as root",
		       "%s: %s, so the board is not compared with its map", node, strerror(errno));
	else if (!layout)
		report(d, OK, NULL, "%s opens", node);
	else if (ioctl(fd, GPUDX_LITEPCIE_READ, &read) < 0)
		report(d, PROBLEM, errno == ERANGE ? SAME_BUILD : "look in the kernel's log",
		       "cannot read the board's identifier through %s: %s", node, strerror(errno));
	else if (layout_identify(layout, words, &error) < 0)
		report(d, PROBLEM,
		       error.code == ENXIO ? SAME_BUILD : "rescan the bus, or reboot warm", "%s",
		       error.message);
	else
		report(d, OK, NULL, "%s answers as the map says", node);
}

static void check_board(struct doctor *d, const struct outline_device *board)
{
	const char *stock = outline_value(board, "stock"), *pci = value_or(board, "pci", "");
	char address[PCI_NAME_ROOM];
	struct layout layout;
	bool has_map;

	about(d, "fpga", board->name);
	has_map = check_map(d, board, &layout);
	snprintf(address, sizeof(address), "%s%.16s",
		 strchr(pci, ':') == strrchr(pci, ':') ? "0000:" : "", pci);
	for (char *c = address; *c; c++)
		*c = (char)tolower((unsigned char)*c);

	if (stock && !exists(d, stock))
		report(d, PROBLEM, "load the litepcie module that was built for this bitstream",
		       "there is no %s", stock);
	else if (stock)
		report(d, WARNING, "use the module " GPUDX_LITEPCIE_NAME,
		       "under the stock driver, queues are staged and can overrun");
	else if (!*pci)
		report(d, PROBLEM, "add pci = ADDRESS, as lspci -D shows it", "it has no address");
	else
		check_node(d, address, check_binding(d, address), has_map ? &layout : NULL);
}

void litepcie_doctor(struct doctor *d)
{
	static struct outline_device boards[MAX_BOARDS];
	const char *path = *d->config ? d->config : PATH("%s" USUAL_CONFIG, d->root);
	char why[512];
	int count = outline_read(path, "litepcie", boards, MAX_BOARDS, why, sizeof(why));

	about(d, "fpga", "");
	if (count < 0 && exists(d, "/sys/module/gpudx_litepcie"))
		report(d, NOTE, NULL, "no board is checked: %s", why);
	for (int i = 0; i < count; i++)
		check_board(d, &boards[i]);
}
