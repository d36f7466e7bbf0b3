#include "pins.h"

#include <cstring>

#include "Vtop.h"

namespace
{

void *create()
{
	return new Vtop(new VerilatedContext);
}

void destroy(void *handle)
{
	auto *top = static_cast<Vtop *>(handle);
	VerilatedContext *context = top->contextp();

	Verilated::threadContextp(context);
	delete top;
	delete context;
}

void cycle(void *handle, const pins_in *in, pins_out *ret)
{
	auto *top = static_cast<Vtop *>(handle);

	top->power_on = in->power_on;
	top->first_status = in->first_status;
	top->max_payload = in->max_payload;
	top->max_request = in->max_request;
	top->down_dat = in->down.dat;
	top->down_valid = in->down.valid;
	top->down_first = in->down.first;
	top->down_last = in->down.last;
	top->down_be = in->down.be;
	top->up_ready = in->up_ready;
	top->msi_ready = in->msi_ready;
	top->source_valid = in->source_valid;
	top->source_last = in->source_last;
	top->sink_ready = in->sink_ready;
	std::memcpy(top->source_data.data(), in->source_data, sizeof(in->source_data));
	top->clk = 0;
	top->eval();

	ret->up = { top->up_dat, top->up_valid, top->up_first, top->up_last, top->up_be };
	ret->down_ready = top->down_ready;
	ret->msi_valid = top->msi_valid;
	ret->msi_vector = top->msi_vector;
	ret->source_ready = top->source_ready;
	ret->sink_valid = top->sink_valid;
	ret->sink_last = top->sink_last;
	ret->writing = top->writing;
	ret->reading = top->reading;
	std::memcpy(ret->sink_data, top->sink_data.data(), sizeof(ret->sink_data));
	top->clk = 1;
	top->eval();
}

} // namespace

extern "C" __attribute__((visibility("default")))
const pins_library litepcie_pins = { create, destroy, cycle };
