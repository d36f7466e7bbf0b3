#include "drivers/efa/library.h"

#include <dlfcn.h>

int efa_library_find(struct efa_library *ret, struct error *error)
{
	/* The plug-in is linked with it, so it stays after dlclose(). */
	void *library = dlopen("libefa.so.1", RTLD_NOW | RTLD_NOLOAD);
	struct efa_library found;

	if (!library)
		return fail(error, ELIBBAD, "libefa.so.1 is not loaded");
	*(void **)&found.query_rings = dlvsym(library, "efadv_query_qp_wqs", "EFA_1.4");
	*(void **)&found.query_cq = dlvsym(library, "efadv_query_cq", "EFA_1.4");
	*(void **)&found.max_depth = dlvsym(library, "efadv_get_max_sq_depth", "EFA_1.5");
	dlclose(library);
	if (!found.query_rings || !found.query_cq)
		return fail(
			error, ELIBBAD,
			"this libefa lacks efadv_query_qp_wqs(): install rdma-core 59 or later");
	*ret = found;
	return 0;
}
