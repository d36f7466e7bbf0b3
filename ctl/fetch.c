#include "ctl/fetch.h"

#include <string.h>

#include "common/text.h"

json_t *printable(const char *text)
{
	size_t size = strlen(text);
	autofree char *clean = malloc(size + 1);

	if (!clean)
		return NULL;
	text_printable(clean, size + 1, text, size);
	return json_string(clean);
}

json_t *printable_or_null(const char *text)
{
	return text[0] ? printable(text) : json_null();
}

json_t *object_of(const struct member *members)
{
	json_auto_t *object = json_object();
	bool whole = true;

	for (; members->key; members++)
		whole &= json_object_set_new(object, members->key, members->value) == 0;
	return whole ? json_incref(object) : NULL;
}

int add_members(json_t *object, json_t *members, struct error *error)
{
	if (json_object_update_new(object, members) < 0)
		return fail(error, ENOMEM, "out of memory");
	return 0;
}

int add_row(json_t *rows, json_t *row, struct error *error)
{
	if (json_array_append_new(rows, row) < 0)
		return fail(error, ENOMEM, "out of memory");
	return 0;
}

int fetch_pages(struct rpc *rpc, page_fetcher *fetch, json_t *result, const char *key,
		struct error *error)
{
	Gpudx__V1__Page page = GPUDX__V1__PAGE__INIT;
	json_auto_t *rows = json_array();
	int r;

	while ((r = fetch(rpc, &page, rows, error)) > 0) {
		const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
		uint64_t id = (uint64_t)json_integer_value(json_object_get(last, "id"));

		if (id <= page.after)
			return fail(error, EPROTO, "the daemon's list of %s does not advance", key);
		page.after = id;
	}
	return r < 0 ? r : add_members(result, OBJECT({ key, json_incref(rows) }), error);
}
