/* What the tests of the formats share: one list of packets, and one format that learns from it. */
#pragma once

#include "dataplane/frames/format.h"
#include "tests/harness/check.h"

enum {
	LAST_CHANCE = 1,
	NEED_CODING = 2
};

extern struct format *format;
extern struct held packets[];
extern size_t packet_count;

/* Appends a packet of zeros, at an odd address and with nothing readable after it. */
uint8_t *add_packet(uint32_t size);
void forget_packets(void);
void put_be(uint8_t *to, size_t bytes, uint64_t value);
void put_le(uint8_t *to, size_t bytes, uint64_t value);

/* Makes `format`, and returns what it says to the packets. */
int try_format(const char *text, unsigned flags);
const struct geometry *learned(const char *text, unsigned flags);
void assert_refused(const char *text, unsigned flags, const char *words);
void learn_again(uint64_t newest);

struct sighting sight(size_t packet);
struct sighting sight_last(void);

int run_vdif_tests(void);
int run_spead_tests(void);
int run_vita49_tests(void);
int run_rtp_tests(void);

int forget_all(void **state);
#define FORMAT_TEST(name) cmocka_unit_test_teardown(name, forget_all)
