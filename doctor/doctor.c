#include "doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "doctor/pci.h"

void about(struct doctor *d, const char *check, const char *subject)
{
	d->check = check;
	snprintf(d->subject, sizeof(d->subject), "%s", subject);
}

void report(struct doctor *d, enum level level, const char *remedy, const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	d->found(d, level, message, remedy ? remedy : "");
	d->worst = MAX(d->worst, level);
}

#define EXAMINE(name) name##_doctor(d);

void doctor_examine(struct doctor *d)
{
	struct pci_list pci;

	pci_scan(d, &pci);
	check_daemon(d);
	check_nvidia(d, &pci);
	check_links(d, &pci);
	check_peers(d, &pci);
	check_rdma(d);
	EXAMINED_DRIVERS(EXAMINE)
	check_host(d, &pci);
	free(pci.cards);
}
