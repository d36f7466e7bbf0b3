#include <stdio.h>
#include <string.h>

#include "tests/models/efa/objects.h"

#define TRAIT(name, usual)                                                                         \
	{                                                                                          \
#name, offsetof(struct efa_model_traits, name), usual                              \
	}

static const struct {
	const char *name;
	size_t offset;
	uint32_t usual;
} known[] = {
	TRAIT(read, 1),
	TRAIT(write, 1),
	TRAIT(wide_ids, 1),
	TRAIT(rnr_retry, 1),
	TRAIT(events, 1),
	TRAIT(external_cq, 1),
	TRAIT(unsolicited, 1),
	TRAIT(split_keys, 1),
	TRAIT(cq_doorbell, 1),
	TRAIT(max_inline, 32),
	TRAIT(max_inline_wide, 80),
	TRAIT(batch, 16),
	TRAIT(min_depth, 32),
	TRAIT(ring_bytes, 256 << 10),
	TRAIT(max_receives, 32768),
	TRAIT(max_completions, 1 << 20),
	TRAIT(sub_cqs, 1),
	TRAIT(ring_offset, 0),
	TRAIT(mtu, 4096),
	TRAIT(max_rdma, 1 << 30),
	TRAIT(seed, 1),
	TRAIT(reorder, 1),
	TRAIT(threads, 1),
	TRAIT(fail_at, 0),
	TRAIT(fail_every, 0),
	TRAIT(fail_status, EFA_MODEL_BAD_RKEY),
};

static const char first_version[] = "wide_ids=0 max_inline_wide=0";
static const char odd[] = "max_inline=24 max_inline_wide=56 batch=7 min_depth=64 ring_bytes=24576 "
			  "max_receives=1500 ring_offset=1152 mtu=2048 max_rdma=1000003";

static uint32_t *field(struct efa_model_traits *traits, size_t i)
{
	return (uint32_t *)((char *)traits + known[i].offset);
}

static void set(struct efa_model_traits *traits, const char *word)
{
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		size_t length = strlen(known[i].name);
		char *end;

		if (strncmp(word, known[i].name, length) != 0 || word[length] != '=')
			continue;
		unsigned long long value = strtoull(word + length + 1, &end, 0);
		if (*end || end == word + length + 1 || value > UINT32_MAX)
			efa_breach("'%s' needs a number of 32 bits", word);
		*field(traits, i) = (uint32_t)value;
		return;
	}
	efa_breach("'%s' is not one of the traits in tests/models/efa/engine.h", word);
}

/* NOLINTNEXTLINE(misc-no-recursion): once, for a word that stands for several. */
static void apply(struct efa_model_traits *traits, const char *words)
{
	char word[64];

	for (int used; sscanf(words, "%63s%n", word, &used) == 1; words += used) {
		if (strcmp(word, "odd") == 0)
			apply(traits, odd);
		else if (strcmp(word, "v1") == 0)
			apply(traits, first_version);
		else
			set(traits, word);
	}
}

struct efa_model_traits efa_model_traits(const char *words)
{
	struct efa_model_traits traits = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		*field(&traits, i) = known[i].usual;
	apply(&traits, words ? words : "");
	return traits;
}

uint32_t efa_model_max_batch(const struct efa_model_traits *traits, uint32_t depth,
			     uint32_t entry_bytes)
{
	uint32_t most = traits->batch ? traits->batch * 64 / entry_bytes : UINT16_MAX;

	return traits->min_depth ? MIN(most, depth - 1) : most;
}
