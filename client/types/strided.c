/* The constructors that take no arrays. */
#include "client/types/type.h"

static int strided(const char *name, int64_t count, int64_t block, int64_t stride, bool in_bytes,
		   const struct gpudx_type *of, struct gpudx_type **ret)
{
	unsigned depth = 0;
	struct map m;
	int r = type_check_child(name, of, &depth);

	if (r == 0)
		r = type_check_count(name, "count", count);
	if (r == 0)
		r = type_check_count(name, "block length", block);
	if (r < 0)
		return r;

	m = map_copy(&of->map);
	map_repeat(&m, count ? block : 0, map_extent(&of->map));
	if (!in_bytes && count > 1 && block)
		stride = map_multiply(&m, stride, map_extent(&of->map));
	map_repeat(&m, count, stride);
	return type_create(name, &m, depth, ret);
}

int gpudx_type_contiguous(int64_t count, struct gpudx_type *of, struct gpudx_type **ret)
{
	return strided("contiguous", count, 1, 1, false, of, ret);
}

int gpudx_type_vector(int64_t count, int64_t block, int64_t stride, struct gpudx_type *of,
		      struct gpudx_type **ret)
{
	return strided("vector", count, block, stride, false, of, ret);
}

int gpudx_type_hvector(int64_t count, int64_t block, int64_t stride, struct gpudx_type *of,
		       struct gpudx_type **ret)
{
	return strided("hvector", count, block, stride, true, of, ret);
}

int gpudx_type_dup(struct gpudx_type *of, struct gpudx_type **ret)
{
	return strided("dup", 1, 1, 0, true, of, ret);
}

int gpudx_type_resized(struct gpudx_type *of, int64_t lb, int64_t extent, struct gpudx_type **ret)
{
	unsigned depth = 0;
	struct map m;
	int r = type_check_child("resized", of, &depth);

	if (r < 0)
		return r;
	m = map_copy(&of->map);
	map_mark(&m, lb, extent);
	return type_create("resized", &m, depth, ret);
}
