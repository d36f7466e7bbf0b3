#include "tests/service/config/sample.h"

static int find_user(const char *name, id_t *ret)
{
	if (strcmp(name, "remote") == 0)
		return -EIO;
	*ret = strcmp(name, "alice") == 0 ? ALICE : strcmp(name, "bob") == 0 ? BOB : 0;
	return *ret || strcmp(name, "root") == 0 ? 0 : -ENOENT;
}

static int find_group(const char *name, id_t *ret)
{
	*ret = strcmp(name, "staff") == 0 ? STAFF : strncmp(name, "lab", 3) == 0 ? LAB : 0;
	return *ret ? 0 : -ENOENT;
}

static int find_driver(const char *name, struct driver_syntax *ret, struct error *error)
{
	(void)error;
	*ret = (struct driver_syntax){ .owns_interface = strcmp(name, "socket") == 0 };
	return 0;
}

const struct config_host sample_host = {
	.drivers = (const char *const[]){ "socket", "verbs", NULL },
	.find_driver = find_driver,
	.find_user = find_user,
	.find_group = find_group,
	.picked_ports = { 40000, 49999 },
};

const struct config *parsed(const char *text)
{
	static struct config *last;
	struct error error;

	config_free(last);
	last = NULL;
	if (config_parse("t.conf", text, strlen(text), &sample_host, &last, &error) < 0)
		failf("%s\nin: %.400s", error.message, text);
	return last;
}

void assert_refused(const char *text, unsigned line, const char *words)
{
	struct config *config = NULL;
	struct error error = { 0 };
	char place[32];
	int r = config_parse("t.conf", text, strlen(text), &sample_host, &config, &error);

	snprintf(place, sizeof(place), "t.conf:%u: ", line);
	if (r != -EINVAL || config || strncmp(error.message, place, strlen(place)) != 0 ||
	    !strstr(error.message, words))
		failf("got %d \"%s\", not \"%s...%s\", for: %.400s", r, error.message, place, words,
		      text);
}

struct gpudx_address peer(const char *ip, uint32_t port)
{
	struct gpudx_address address;

	assert_true(address_parse(ip, &address));
	address.port = port;
	return address;
}
