#include "client/mpi/cache.h"

#include <pthread.h>
#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int type_keyval = MPI_KEYVAL_INVALID;

void cache_put(struct cached_type *cached)
{
	if (cached && --cached->users == 0) {
		gpudx_type_free(cached->type);
		free(cached);
	}
}

/* MPI may hold a lock of its own here, so this must not take ours. */
static int forget(MPI_Datatype datatype, int its_key, void *cached, void *unused)
{
	(void)datatype;
	(void)its_key;
	(void)unused;
	cache_put(cached);
	return MPI_SUCCESS;
}

static int find_or_import(MPI_Datatype datatype, struct cached_type **ret, struct error *error)
{
	struct cached_type *cached;
	int found = 0, r;

	if (type_keyval == MPI_KEYVAL_INVALID &&
	    PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, forget, &type_keyval, NULL) !=
		    MPI_SUCCESS)
		return fail(error, EIO, "MPI gives no key for an attribute");
	if (PMPI_Type_get_attr(datatype, type_keyval, ret, &found) == MPI_SUCCESS && found)
		return 0;

	cached = malloc(sizeof(*cached));
	r = cached ? gpudx_type_from_mpi(datatype, &cached->type) : -ENOMEM;
	if (r < 0) {
		free(cached);
		return fail(error, -r, "cannot import a datatype: %s",
			    r == -E2BIG ? "it is nested too deeply, or too large" : strerror(-r));
	}
	atomic_init(&cached->users, 1);
	if (PMPI_Type_set_attr(datatype, type_keyval, cached) != MPI_SUCCESS) {
		cache_put(cached);
		return fail(error, EIO, "MPI refuses an attribute on a datatype");
	}
	*ret = cached;
	return 0;
}

int cache_get(MPI_Datatype datatype, struct cached_type **ret, struct error *error)
{
	int r;

	pthread_mutex_lock(&mutex);
	r = find_or_import(datatype, ret, error);
	if (r == 0)
		(*ret)->users++;
	pthread_mutex_unlock(&mutex);
	return r;
}
