/* NVIDIA's driver and GPUs. */
#include <stdio.h>
#include <string.h>

#include "doctor/pci.h"
#include "doctor/probe.h"

#define OPEN_MODULES "install NVIDIA's open kernel modules, version 515 or later"
#define IORESOURCE_MEM_64 0x100000

struct driver {
	char version[24]; /* "" if unknown */
	bool open;
};

/*
 * NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build ...
 * NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 ...
 */
static struct driver read_driver(const struct doctor *d)
{
	struct driver driver = { 0 };
	struct text line;
	char *rest = line.s, *word;

	read_field(d, "/proc/driver/nvidia/version", "NVRM version:", &line);
	driver.open = strstr(line.s, "Open Kernel Module");
	while (!driver.version[0] && (word = strsep(&rest, " ")))
		if (word[strspn(word, "0123456789.")] == '\0' && strchr(word, '.'))
			snprintf(driver.version, sizeof(driver.version), "%s", word);
	return driver;
}

static bool kernel_has_dma_buf(const char *release)
{
	char *end;
	long major = strtol(release, &end, 10);

	return *end != '.' || major > 5 || (major == 5 && strtol(end + 1, NULL, 10) >= 12);
}

/* Reports what keeps the driver from exporting dma-bufs, if anything does. */
static bool dma_buf_is_barred(struct doctor *d, const struct driver *driver)
{
	const char *result = "so no NIC can be given GPU memory as a dma-buf";
	struct text release;

	about(d, "dma-buf", "");
	if (driver->version[0] && !driver->open)
		report(d, WARNING, OPEN_MODULES, "the modules are the closed ones, %s", result);
	else if (driver->version[0] && strtol(driver->version, NULL, 10) < 515)
		report(d, WARNING, OPEN_MODULES, "the driver is older than 515, %s", result);
	else if (!kernel_has_dma_buf(read_text(d, "/proc/sys/kernel/osrelease", &release)))
		report(d, WARNING, "upgrade the kernel", "Linux %.64s is older than 5.12, %s",
		       release.s, result);
	else
		return false;
	return true;
}

static void check_cuda(struct doctor *d, const struct driver *driver)
{
	struct cuda_answer answer = { 0 };
	bool barred;

	about(d, "cuda", "");
	/* Without these files, CUDA would load modules and make them. */
	if (!exists(d, "/dev/nvidiactl") || !exists(d, "/dev/nvidia-uvm")) {
		report(d, NOTE, "run nvidia-modprobe -u -c 0; give a container the devices",
		       "not tried, since /dev/nvidiactl or /dev/nvidia-uvm is missing");
	} else {
		probe_cuda(d, &answer);
		if (answer.error.code)
			report(d, PROBLEM,
			       answer.error.code == ETIMEDOUT
				       ? "look for NVRM in the kernel's log; many GPUs may need "
					 "nvidia-persistenced, or a longer --timeout"
				       : "install the libcuda of the loaded modules' version, and "
					 "check CUDA_VISIBLE_DEVICES",
			       "%s", answer.error.message);
	}
	for (int i = 0; i < answer.count; i++) {
		about(d, "cuda", PATH("GPU %s", answer.gpus[i].address));
		report(d, OK, NULL, "%s", answer.gpus[i].model);
	}

	/* CUDA's own answer wins over what the versions suggest. */
	barred = !(answer.count && answer.gpus[0].dma_buf) && dma_buf_is_barred(d, driver);
	if (!barred && !answer.count && driver->version[0])
		report(d, OK, NULL, "the driver and kernel allow it; the GPUs were not asked");
	for (int i = 0; !barred && i < answer.count; i++) {
		about(d, "dma-buf", PATH("GPU %s", answer.gpus[i].address));
		if (answer.gpus[i].dma_buf)
			report(d, OK, NULL, "it exports its memory");
		else
			report(d, WARNING, "for a direct path, use a GPU that has GPUDirect RDMA",
			       "CUDA says that it cannot export its memory");
	}
}

/* Returns whether this host means to use the GPU. */
static bool check_binding(struct doctor *d, const struct card *gpu)
{
	struct text path;
	const char *name = basename(resolve(d, PCI_FILE(gpu->address, "driver"), &path));

	about(d, "driver", gpu->label);
	if (strcmp(name, "vfio-pci") == 0) {
		report(d, NOTE, NULL, "vfio-pci holds it for a virtual machine");
		return false;
	}
	if (!name[0])
		report(d, PROBLEM,
		       OPEN_MODULES "; if they are there, look for NVRM in the kernel's log",
		       "no driver has taken it");
	else if (strcmp(name, "nvidia") != 0)
		report(d, PROBLEM, "keep that module from loading, and " OPEN_MODULES,
		       "its driver is %s, which CUDA cannot use", name);
	return true;
}

struct bar {
	uint64_t start, end, flags;
};

/* A line of the `resource` file. */
static bool read_bar(char **text, struct bar *bar)
{
	uint64_t *fields[] = { &bar->start, &bar->end, &bar->flags };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *before = *text;

		*fields[i] = strtoull(before, text, 16);
		if (*text == before)
			return false;
	}
	return bar->start <= bar->end;
}

/* NVIDIA's BAR1 is the second window, and a 64-bit first one takes two lines. */
static void check_bar1(struct doctor *d, const struct card *gpu)
{
	const char *remedy = "turn on Above 4G Decoding and Resizable BAR in the firmware";
	struct text text;
	char *rest = text.s;
	struct bar first, bar;
	uint64_t size;

	about(d, "bar1", gpu->label);
	read_text(d, PCI_FILE(gpu->address, "resource"), &text);
	if (!read_bar(&rest, &first) || !read_bar(&rest, &bar) ||
	    (first.flags & IORESOURCE_MEM_64 && !read_bar(&rest, &bar))) {
		report(d, NOTE, "see nvidia-smi -q -d MEMORY", "its size cannot be read");
		return;
	}
	size = bar.end - bar.start + 1;
	if (bar.start == 0)
		report(d, PROBLEM, PATH("%s, or boot with pci=realloc", remedy),
		       "it was given no address");
	else if (size < GiB)
		report(d, WARNING, remedy, "only %ju MiB of its memory can be open to NICs at once",
		       size / MiB);
	else
		report(d, OK, NULL, "%ju GiB", size / GiB);
}

static void check_mps(struct doctor *d)
{
	autofolder struct folder processes = read_folder(d, "/proc");
	struct text text;

	about(d, "mps", "");
	for (int i = 0; i < processes.count; i++) {
		const char *pid = processes.entries[i]->d_name;

		/* The kernel keeps 15 bytes of the control daemon's name, and of the server's. */
		if (!strcmp(read_text(d, PATH("/proc/%s/comm", pid), &text), "nvidia-cuda-mps")) {
			report(d, OK, NULL, "running, as pid %s", pid);
			return;
		}
	}
	report(d, NOTE,
	       "if tenants share a GPU, start gpudx-mps.service, or nvidia-cuda-mps-control -d",
	       "not running, so two processes' kernels take turns of about 2 ms on a GPU");
}

void check_nvidia(struct doctor *d, const struct pci_list *pci)
{
	struct driver driver = read_driver(d);
	/* A sandbox may show the driver's devices and neither PCI nor its version. */
	bool loaded = driver.version[0] || exists(d, "/dev/nvidiactl");

	about(d, "driver", "");
	if (driver.version[0])
		report(d, OK, NULL, "NVIDIA %s, %s modules", driver.version,
		       driver.open ? "open" : "closed");
	else if (loaded || exists(d, "/proc/driver/nvidia/version"))
		report(d, NOTE, "see nvidia-smi", "NVIDIA's driver does not show its version");
	else if (!d->has_gpu)
		report(d, NOTE, NULL, "no NVIDIA GPU, so queues and regions are for CPU code only");

	for_each_card(card, pci)
		if (card->is_gpu && check_binding(d, card))
			check_bar1(d, card);
	if (loaded) {
		check_cuda(d, &driver);
		check_mps(d);
	}
}
