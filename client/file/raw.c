/* Bare bytes, cut into packets of a size that the URL gives. The last may be shorter. */
#include "client/file/reader.h"

int raw_file_run(struct reader *r)
{
	if (r->raw_bytes > r->max_packet)
		return fail(&r->ending, EMSGSIZE,
			    "%s is cut into packets of %u bytes, and the ring holds %u: raise "
			    "ring_bytes",
			    r->name, r->raw_bytes, r->max_packet);
	for (size_t got; (got = reader_peek(r, r->raw_bytes)) && !r->failed;) {
		int result = r->deliver(r, reader_data(r), (uint32_t)got,
					&(struct gpudx_ring_meta){ 0 });

		if (result < 0)
			return fail(&r->ending, -result, "%s", "");
		reader_consume(r, got);
	}
	return fail(&r->ending, ENODATA, "%s has ended", r->name);
}
