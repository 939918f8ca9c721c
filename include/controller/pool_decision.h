/* Derives every write of every NodePoolDrain from the model. It keeps no state and does no I/O. */
#pragma once

#include "controller/pool_model.h"

pool_write_vector pool_decide_writes(const struct pool_model *model);
