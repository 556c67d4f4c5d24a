/* Builds the steps by which a hit finds a value: see core/value_steps.h. */
#pragma once

#include "core/site.h"

/* All zeros is an empty list. */
struct steps {
	struct value_step items[MAX_VALUE_STEPS];
	uint8_t count;
	/* A skip leads here, so no later step may be merged with an earlier one. */
	uint8_t settled_count;
	/* Some did not fit. */
	bool has_overflowed;
};

struct steps steps_of_register(unsigned number, int64_t offset);
struct steps steps_of_constant(uint64_t number);
/* It fails at each hit if the operand is unreadable. */
struct steps steps_of_operand(const struct arg_spec *arg);

void steps_add(struct steps *steps, enum step_kind kind, unsigned detail, int32_t number);
void steps_append(struct steps *steps, const struct steps *more);
/* These four change the top number. */
void steps_offset(struct steps *steps, int64_t offset);
void steps_load(struct steps *steps, size_t size_bytes, bool is_signed);
void steps_bits(struct steps *steps, unsigned first, unsigned count, bool is_signed);
void steps_join_constant(struct steps *steps, enum step_kind kind, uint64_t number);

/* These two drop the top number. The hit ends, with `stop`, if that is 0 or if it is not. */
struct stop {
	enum value_reading reading;
	int32_t number;
};
void steps_stop_unless_zero(struct steps *steps, struct stop stop);
void steps_stop_if_zero(struct steps *steps, struct stop stop);
/* Drops the top number, and runs `otherwise` if that is 0. Each must leave the stack as deep. */
void steps_choose(struct steps *steps, const struct steps *chosen, const struct steps *otherwise);

/* Leaves both numbers, and takes the steps that they begin with only once. */
struct steps steps_of_pair(const struct steps *lower, const struct steps *upper);

/* Whether a hit can run them. */
bool steps_fit(const struct steps *steps);
/* Whether they are one register plus a constant, which it then sets. */
bool steps_are_register(const struct steps *steps, unsigned number, int64_t *offset);
bool steps_are_equal(const struct steps *one, const struct steps *other);
bool steps_are_constant(const struct steps *steps, int64_t *number);
