#pragma once

#include <stdint.h>

__attribute__((noreturn)) void flexio_dev_error(uint8_t error);
