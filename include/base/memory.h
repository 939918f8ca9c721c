/* The three headers that nearly every file needs. */
#pragma once

#include "base/allocation.h"
#include "base/hash.h"
#include "base/strings.h"
