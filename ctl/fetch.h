/* From the daemon's replies to JSON. */
#pragma once

#include <jansson.h>

#include "proto/rpc.h"

/* A JSON string that is safe to print, whatever bytes `text` holds. */
json_t *printable(const char *text);

/* The same, but null for an empty string. */
json_t *printable_or_null(const char *text);

static inline json_t *number(uint64_t n)
{
	return json_integer((json_int_t)n);
}

static inline const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static inline json_int_t number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline double real_at(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

/* A new reference to a member, or null. */
static inline json_t *copy_at(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return value ? json_incref(value) : json_null();
}

struct member {
	const char *key;
	json_t *value;
};

/* Takes over the values. Returns NULL, for lack of memory, if any of them is NULL. */
json_t *object_of(const struct member *members);

/* OBJECT({ "id", number(1) }, ...) keeps each key beside its value, which json_pack() does not. */
#define OBJECT(...) object_of((const struct member[]){ __VA_ARGS__, { 0 } })

/* These two take over their JSON argument, and treat NULL as a lack of memory. */
int add_members(json_t *object, json_t *members, struct error *error);
int add_row(json_t *rows, json_t *row, struct error *error);

/* Appends the rows that follow `page`. Returns 1 if there are more, 0 if not, or an error. */
typedef int page_fetcher(struct rpc *rpc, Gpudx__V1__Page *page, json_t *rows, struct error *error);

/* Stores a whole list, whose rows each have an "id", as the member `key` of `result`. */
int fetch_pages(struct rpc *rpc, page_fetcher *fetch, json_t *result, const char *key,
		struct error *error);
