/* What the parts of the parser share. A failure's message names neither the file nor the line. */
#pragma once

#include "daemon/config/config.h"
#include "ini/words.h"

enum kind {
	IN_DAEMON = 1,
	IN_DEVICE = 2,
	IN_POLICY = 4,
};

/* Keys are numbered from the rules on. */
enum {
	KEY_WORKERS = RULE_ADMISSION,
	KEY_CPUS,
	KEY_METRICS,
	KEY_DRIVER,
	KEY_INTERFACE,
	KEY_SETTING, /* any other in a [device], until its driver is known */
	KEYS,
	NO_KEY = KEYS,
};

struct parser {
	struct config *config;
	struct config_host host;
	uint32_t line, daemon_line;

	/* The section in hand. */
	unsigned kind;
	struct config_workers *workers;
	struct config_device *device;
	struct config_section *section;
	uint32_t key_lines[KEYS];
	struct driver_syntax driver;
	uint32_t setting_count, setting_lines[MAX_SETTINGS];

	/* The key in hand. */
	unsigned key, values;
	bool alone; /* its list has `any` or `none` */
};

/* parser.c: which key and section is in hand, and the keys of [daemon]. */

/* Fills in `config`. After a failure, `*ret_line` is where the cause lies. */
int parser_run(const char *text, size_t size, const struct config_host *host, struct config *config,
	       uint32_t *ret_line, struct error *error);

/* For a key that the section in hand lacks. `key` is NO_KEY if every section does. */
int refuse_key(const struct parser *p, const char *name, unsigned key, struct error *error);

static inline bool means_any(const char *text)
{
	return word_is(text, "any") || word_is(text, "all") || word_is(text, "*");
}

/* device_section.c: [device NAME]. */

int begin_device(struct parser *p, const char *name, struct error *error);
int end_device(struct parser *p, struct error *error);
int set_driver(struct parser *p, char *text, struct error *error);
int set_interface(struct parser *p, char *text, struct error *error);
int begin_setting(struct parser *p, const char *name, struct error *error);
int set_setting(struct parser *p, char *text, struct error *error);
int check_device_name(const char *name, struct error *error);

/* Respells `name` as its device does, or fails if there is none. */
int link_device(const struct config *c, enum rule rule, char *name, struct error *error);

static inline struct setting *last_setting(const struct parser *p)
{
	return &p->device->settings.list[p->setting_count - 1];
}

/* policy_section.c: [user NAME] and [group NAME]. */

int begin_policy(struct parser *p, bool group, const char *name, struct error *error);
int set_limit(struct parser *p, char *text, struct error *error);
int add_ports(struct parser *p, char *text, struct error *error);
int add_destination(struct parser *p, char *text, struct error *error);
int add_device_name(struct parser *p, char *text, struct error *error);

/* The list in hand is `any`. */
void allow_any(struct parser *p);

/* Once all devices are known. */
int link_devices(struct parser *p, enum rule rule, struct error *error);
