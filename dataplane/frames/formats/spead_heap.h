/* Whole SPEAD heaps, put together on the host: to learn from, and where the parser cannot cope. */
#pragma once

#include "dataplane/frames/kind.h"

#define HEAP_MAX_POINTERS 1024

/* A heap's item pointers, apart from those that every packet has. */
struct pointers {
	uint64_t list[HEAP_MAX_POINTERS];
	uint32_t count;
	uint32_t address_bits;
	uint64_t heap_bytes;
};

struct item_span {
	uint64_t offset, size;
};

/* Adds those of a packet that spead_read() has accepted. */
void pointers_add(struct pointers *pointers, const uint8_t *packet, const struct spead_packet *p);

/* Call it after the last packet, and before the calls below. */
void pointers_sort(struct pointers *pointers);

/* Returns the id of the i-th item and where it lies, or SPEAD_PADDING if it is not in the heap. */
uint32_t pointers_item(const struct pointers *pointers, uint32_t i, struct item_span *ret);

bool pointers_find(const struct pointers *pointers, uint32_t id, struct item_span *ret);

/* What a descriptor says of an item. */
struct description {
	char dtype[8]; /* as NumPy writes it, or empty */
	struct coding coding;
	uint32_t element_bits;
	uint32_t axes;
	int64_t shape[GPUDX_FRAME_MAX_AXES - 3];
	bool shapeless; /* an axis varies, or there are too many */
};

/* Returns false unless this is a sound descriptor of `item`. */
bool spead_describe(struct wire descriptor, uint32_t address_bits, uint32_t item,
		    struct description *ret);

/* For struct kind. */
enum verdict spead_gather(struct format *format, struct wire packet, struct sighting *sighting,
			  struct gathered *gathered);
void spead_free_heaps(void *state);
