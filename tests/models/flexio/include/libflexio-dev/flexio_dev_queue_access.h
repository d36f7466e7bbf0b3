#pragma once

#include <stdint.h>

void flexio_dev_qp_sq_ring_db(uint16_t next, uint32_t qp);
