/* The types that all others are made of. They come committed for the host. */
#include "client/types/type.h"

#define SIZES 6 /* 1 to 32 */

static struct shape shapes[SIZES];
static struct gpudx_node blocks[SIZES];
static struct gpudx_type primitives[SIZES][SIZES];

static void create_all(void)
{
	for (unsigned i = 0; i < SIZES; i++) {
		uint32_t size = 1U << i;

		shapes[i] = (struct shape){ .kind = SHAPE_BYTES, .count = size };
		blocks[i] =
			(struct gpudx_node){ .kind = GPUDX_NODE_BLOCK, .size = size, .count = 1 };
		for (unsigned j = 0; j <= i; j++)
			primitives[i][j] = (struct gpudx_type){
				.map = { &shapes[i], .size = size, .true_ub = size, .ub = size,
					 .alignment = 1U << j },
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.has_form = true,
				.form = { &blocks[i], sizeof(blocks[i]), &blocks[i], 0,
					  MIN(size, 16) },
			};
	}
}

struct gpudx_type *gpudx_type_primitive(unsigned size, unsigned alignment)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!alignment || alignment > size || size >= 1U << SIZES || !powerof2(size) ||
	    !powerof2(alignment)) {
		error_set(last_error(), EINVAL, "no primitive has size %u and alignment %u", size,
			  alignment);
		return NULL;
	}
	pthread_once(&once, create_all);
	return &primitives[__builtin_ctz(size)][__builtin_ctz(alignment)];
}
