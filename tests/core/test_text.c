/* Users' text stays text. */
#include "common/text.h"
#include "tests/harness/check.h"

TEST(only_printable_utf8_survives)
{
	static const char *const cases[][2] = {
		{ "plain \"name\"", "plain \"name\"" },
		{ "\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80", "\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80" },
		{ "\n\r\t\x1b[2J\x7f", "????[2J?" },
		{ "\xc2\x9b", "?" }, /* C1 control sequence introducer */
		{ "\xe2\x80\xae\xe2\x80\xac\xe2\x81\xa6\xe2\x81\xa9",
		  "????" },                     /* bidirectional overrides */
		{ "\xc0\xaf", "??" },           /* overlong */
		{ "\xed\xa0\x80", "???" },      /* surrogate */
		{ "\xf4\x90\x80\x80", "????" }, /* beyond U+10FFFF */
		{ "\xe2\x82", "??" },           /* cut short */
		{ "\x80\xfe\xff", "???" },
	};
	char out[32];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		text_printable(out, sizeof(out), cases[i][0], strlen(cases[i][0]));
		assert_string_equal(out, cases[i][1]);
	}
	text_printable(out, sizeof(out), "a\0b", 3);
	assert_string_equal(out, "a?b");
}

TEST(truncation_keeps_whole_characters)
{
	static const char text[] = "a\xe2\x82\xacz";
	static const size_t kept[] = { 0, 1, 1, 1, 4, 5, 5 };

	for (size_t room = 1; room <= ARRAY_SIZE(kept); room++) {
		char *out = test_malloc(room);

		text_printable(out, room, text, strlen(text));
		assert_int_equal(strlen(out), kept[room - 1]);
		assert_int_equal(strncmp(out, text, strlen(out)), 0);
		test_free(out);
	}
}

TEST(numbers_are_whole_and_bounded)
{
	static const char *const bad[] = { "", "-1", "+1", " 1", "1 ", "0x10", "1.5", "65536" };
	uint64_t n = 7;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(text_to_number(bad[i], 65535, &n));
	assert_false(text_to_number("18446744073709551616", UINT64_MAX, &n));
	assert_int_equal(n, 7);
	assert_true(text_to_number("065535", 65535, &n));
	assert_int_equal(n, 65535);
}

TEST(booleans_have_several_spellings)
{
	static const char *const pairs[][2] = {
		{ "ON", "off" }, { "yes", "No" }, { "true", "FALSE" }, { "1", "0" }
	};
	bool value = false;

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		assert_true(text_to_bool(pairs[i][0], &value) && value);
		assert_true(text_to_bool(pairs[i][1], &value) && !value);
	}
	assert_false(text_to_bool("", &value));
	assert_false(text_to_bool("2", &value));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_printable_utf8_survives),
		cmocka_unit_test(truncation_keeps_whole_characters),
		cmocka_unit_test(numbers_are_whole_and_bounded),
		cmocka_unit_test(booleans_have_several_spellings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
