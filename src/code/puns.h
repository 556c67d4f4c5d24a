/* Makes patch jumps of fewer than five bytes, where there is no island for a short jump. For
 * x86-64. */
#pragma once

#include "code/layout.h"

/* Gives each window that `is_pun` its relay. Returns the index of one that gets none, or NO_INDEX.
 */
uint32_t solve_puns(struct layout *layout);
