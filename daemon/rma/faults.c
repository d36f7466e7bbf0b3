#include "daemon/rma/faults.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/address.h"

static const struct {
	enum rma_fault code;
	const char *name, *sentence;
} causes[FAULT_CAUSES] = {
	{ FAULT_DEVICE, "device", "the device failed" },
	{ FAULT_HANDLE, "handle",
	  "a place names nothing, was dropped, or is memory on the wrong side" },
	{ FAULT_RANGE, "range", "the bytes do not all lie in the region" },
	{ FAULT_INVALID, "invalid",
	  "a signal is not aligned to 8 bytes, or is at another peer than its data" },
	{ FAULT_RIGHTS, "rights", "the key lacks the right for this operation" },
	{ FAULT_REVOKED, "revoked", "the owner has withdrawn the region, or refuses the key" },
	{ FAULT_GONE, "disconnected", "the peer has disconnected" },
	{ FAULT_UNREACHABLE, "unreachable", "the peer died, or the link to it failed" },
	{ FAULT_TIMEOUT, "timeout", "a typed transfer, or a call in stream order, timed out" },
	{ FAULT_MISMATCH, "mismatch",
	  "an exchange's sends and receives differ in their sizes, or its ends in their windows" },
};

unsigned fault_cause(enum rma_fault code)
{
	unsigned cause = FAULT_CAUSES - 1;

	while (cause && causes[cause].code != code)
		cause--;
	return cause;
}

const char *fault_cause_name(unsigned cause)
{
	return causes[cause].name;
}

void fault_describe(const struct proxy_fault *fault, const struct gpudx_address *host,
		    char text[FAULT_TEXT_ROOM])
{
	char bytes[80] = "", peer[32] = "", address[ADDRESS_TEXT_ROOM] = "";

	if (fault->size)
		snprintf(bytes, sizeof(bytes),
			 ": %" PRIu64 " bytes at offset %" PRIu64 " of %#" PRIx64, fault->size,
			 GPUDX_PLACE_OFFSET(fault->place),
			 fault->place - GPUDX_PLACE_OFFSET(fault->place));
	if (fault->peer != RMA_NO_PEER)
		snprintf(peer, sizeof(peer), "; peer %u%s", fault->peer,
			 address_is_any(host) ? "" : " at ");
	if (!address_is_any(host))
		address_format(host, address);
	snprintf(text, FAULT_TEXT_ROOM, "%s%s%s%s", causes[fault_cause(fault->code)].sentence,
		 bytes, peer, address);
}
