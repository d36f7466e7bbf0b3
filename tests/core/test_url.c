/* Reading and writing URLs. */
#include "common/url.h"
#include "tests/harness/udp.h"

static struct error error;
static struct url url;

TEST(urls_are_rewritten_in_one_form)
{
	static const char *const cases[][2] = {
		{ "udp://192.0.2.1:80", "udp://192.0.2.1:80" },
		{ " UDP://:0065535/ \n", "udp://0.0.0.0:65535" },
		{ "udp://[0:0::1]:0?&IFace=Eth0&&ttl=2&", "udp://[::1]:0?iface=Eth0&ttl=2" },
		{ "udp://[fe80::1%1]:9", "udp://[fe80::1%1]:9" },
		{ "udp://[fe80::1%lo]:9", "udp://[fe80::1%1]:9" },
		{ "udp://[::ffff:192.0.2.1]:9", "udp://192.0.2.1:9" },
		{ "x://[::]:1/a/b?source=::1", "x://[::]:1/a/b?source=::1" },
	};
	struct gpudx_address address;
	char text[URL_ROOM];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(url_parse(cases[i][0], &url, &error), 0);
		assert_int_equal(url_address(&url, &address, &error), 0);
		url_format(&url, &address, text);
		assert_string_equal(text, cases[i][1]);
	}
}

TEST(the_longest_url_still_fits_with_the_longest_address)
{
	struct gpudx_address address = address_of("1111:2222:3333:4444:5555:6666:7777:8888", 65535);
	char text[2 * URL_ROOM] = "udp://?key=", out[URL_ROOM];

	address.scope = UINT32_MAX;
	for (size_t length = strlen(text); length < sizeof(text) - 2; length++) {
		memcpy(text + length, "v!", sizeof("v!"));
		if (url_parse(text, &url, &error) < 0)
			break;
		url_format(&url, &address, out);
		assert_int_equal(out[strlen(out) - 1], '!');
	}
	assert_contains(error.message, "at most");
}

/* For the sanitizers, mostly. */
TEST(any_text_gives_a_url_or_a_reason)
{
	static const char *const pieces[] = { "udp",     "://", "[",  "]", ":",  "::1",
					      "1.2.3.4", "%",   "80", "/", "?",  "&",
					      "=",       "a=b", " ",  "",  "\n", "\xff" };
	static const char *const starts[] = { "", "udp://", "udp://[::1", "udp://:1" };
	struct gpudx_address address;
	unsigned parsed = 0;

	for (uint32_t seed = 0; seed < 20000; seed++) {
		char text[128], out[URL_ROOM], *end = stpcpy(text, starts[seed % 4]);

		for (uint32_t i = 0; i < seed % 11; i++)
			end = stpcpy(end, pieces[scramble(seed * 16 + i) % ARRAY_SIZE(pieces)]);
		error.message[0] = '\0';
		if (url_parse(text, &url, &error) < 0 || url_address(&url, &address, &error) < 0) {
			assert_true(error.message[0] && !strpbrk(error.message, "\n\xff"));
			continue;
		}
		url_format(&url, &address, out);
		assert_int_equal(url_parse(out, &url, &error), 0);
		parsed++;
	}
	assert_true(parsed > 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(urls_are_rewritten_in_one_form),
		cmocka_unit_test(the_longest_url_still_fits_with_the_longest_address),
		cmocka_unit_test(any_text_gives_a_url_or_a_reason),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
