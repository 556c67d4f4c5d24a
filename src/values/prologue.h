/*
 * What a function's first instructions will put in its frame. The debug information of unoptimised
 * code names only those slots, and a hook at the entry comes before they are filled.
 */
#pragma once

#include "code/code_map.h"
#include "values/pieces.h"

/* All that it gives is in terms of the registers and the memory at the entry. */
struct prologue;

/* It stops at `end`, or sooner where the code may branch. */
struct prologue *prologue_follow(struct code_map *map, uint64_t entry, uint64_t end);
void prologue_free(struct prologue *prologue);

bool is_kept_by_calls(unsigned number);
/* What the function's body has in a register that a call preserves. Others are as at the entry. */
struct piece prologue_register(const struct prologue *prologue, unsigned number);
/* What any register holds at `end`. Of no kind unless the code runs straight to there. */
struct piece prologue_last_held(const struct prologue *prologue, unsigned number);
/* Whether the address is in the function's own frame. */
bool is_in_own_frame(const struct steps *address);
/* For a piece in memory there: what is first stored in it. */
struct piece prologue_slot(const struct prologue *prologue, const struct piece *slot);
