/* Jansson, with CLEANUP(json_decref). */
#pragma once

#include <jansson.h>

#include "base/memory.h"

DEFINE_CLEANUP(json_t, json_decref)
