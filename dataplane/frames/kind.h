/* What a format's source file provides, and what it may use. */
#pragma once

#include "dataplane/frames/format.h"
#include "dataplane/frames/keys.h"
#include "dataplane/frames/tally.h"

#define MAX_CELL_BYTES (256 * MiB)
#define MAX_KEYS 20
#define NS_PER_SECOND UINT64_C(1000000000)

/* The keys of every format. Its own go on from KEY_OWN. */
enum {
	KEY_CHANNELS,
	KEY_BITS,
	KEY_COMPLEX,
	KEY_CODING,
	KEY_ORDER,
	KEY_SKIP,
	KEY_OWN
};

/* A lesson, with the prefix taken off its packets, and room to work. */
struct study {
	struct wire *packets;
	size_t count;
	bool last_chance, need_coding;
	uint64_t newest;
	uint64_t *values;   /* room for count + 1 */
	struct spot *spots; /* the same */
	struct error *error;
};

struct kind {
	const char *name;
	const char *title;
	const struct key *keys; /* indexed from KEY_OWN */
	size_t key_count;

	/* Returns as format_learn() does, with the parser zeroed beforehand. */
	int (*learn)(struct format *format, struct study *study);
	struct stamp (*stamp)(const struct format *format, const struct sighting *sighting,
			      int64_t steps);

	/* The rest are optional. */
	bool (*resembles)(struct wire packet);
	int (*check_keys)(const struct format *format, struct error *error);
	int (*learn_again)(struct format *format, struct study *study);
	/* Both for a packet that is still VERDICT_SPECIAL when all of it can be read. */
	enum verdict (*gather)(struct format *format, struct wire packet, struct sighting *sighting,
			       struct gathered *gathered);
	bool (*glimpse)(const struct parser *parser, struct wire packet, struct sighting *sighting);
	/* For a packet that is VERDICT_BLANK. */
	enum verdict (*date_blank)(const struct parser *parser, struct wire packet,
				   struct sighting *sighting);
	void (*free_state)(void *state);
};

struct format {
	const struct kind *kind; /* NULL while "auto" has not chosen */
	struct parser parser;
	struct value values[MAX_KEYS];
	void *state;          /* the kind's own */
	uint64_t time_period; /* how far a sighting's `time` moves in a step, for some kinds */
	bool learned, awaits_data;
	uint32_t given_channels;
	uint32_t channel_ids[MAX_CHANNELS];
	char *text, *description;
};

#define X(name) extern const struct kind name##_kind;
FORMATS(X)
#undef X

/* Sets the geometry's coding from the user's keys, and else from these. */
void settle_coding(struct format *format, struct coding coding, bool is_complex);

/* The fewest bytes that hold whole samples, with a complex one's parts counted apart. */
uint32_t sample_unit(const struct geometry *geometry);

/* Sets the channels from the key, or from study->spots. Returns as format_learn() does. */
int settle_channels(struct format *format, struct study *study, size_t spots);

/* The same for a stream that has no channels. */
int one_channel(struct format *format, struct study *study);

/* Makes every packet a whole cell. */
void whole_packet_cells(struct geometry *geometry, uint32_t payload_bytes);

/* Returns 0 until the last chance, and then says that the stream does not tell `what`. */
int missing_key(const struct study *study, const char *what, const char *key);

/* Returns 0, for packets that fit the format but hold no data. */
int await_data(struct format *format);

/* A stamp from the counter alone. */
struct stamp counter_stamp(const struct format *format, const struct sighting *sighting,
			   int64_t steps);
