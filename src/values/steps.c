#include "values/steps.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

static void add_step(struct steps *steps, struct value_step step)
{
	if (steps->count < MAX_VALUE_STEPS)
		steps->items[steps->count++] = step;
	else
		steps->has_overflowed = true;
	if (step.kind == STEP_SKIP_IF_ZERO)
		steps->settled_count = MAX(steps->settled_count, steps->count + step.detail);
}

void steps_add(struct steps *steps, enum step_kind kind, unsigned detail, int32_t number)
{
	add_step(steps, (struct value_step){kind, (uint8_t)detail, .number = number});
}

void steps_append(struct steps *steps, const struct steps *more)
{
	for (size_t i = 0; i < more->count; i++)
		add_step(steps, more->items[i]);
	steps->has_overflowed |= more->has_overflowed;
}

/* NULL unless it may be changed. */
static struct value_step *last_step(struct steps *steps)
{
	return steps->count > steps->settled_count ? &steps->items[steps->count - 1] : NULL;
}

struct steps steps_of_register(unsigned number, int64_t offset)
{
	struct steps steps = {0};

	steps_add(&steps, STEP_REGISTER, number, 0);
	steps_offset(&steps, offset);
	return steps;
}

struct steps steps_of_constant(uint64_t number)
{
	struct steps steps = {0};

	steps_add(&steps, STEP_CONSTANT, 0, (int32_t)number);
	if ((int64_t)number != (int32_t)number)
		steps_add(&steps, STEP_HIGH_HALF, 0, (int32_t)(number >> 32));
	return steps;
}

void steps_join_constant(struct steps *steps, enum step_kind kind, uint64_t number)
{
	struct steps constant = steps_of_constant(number);

	steps_append(steps, &constant);
	steps_add(steps, kind, 0, 0);
}

void steps_offset(struct steps *steps, int64_t offset)
{
	struct value_step *last = last_step(steps);
	int32_t sum;

	if (last &&
	    (last->kind == STEP_REGISTER || last->kind == STEP_CONSTANT ||
	     last->kind == STEP_OFFSET) &&
	    !__builtin_add_overflow(last->number, offset, &sum))
		last->number = sum;
	else if (offset != (int32_t)offset)
		steps_join_constant(steps, STEP_ADD, (uint64_t)offset);
	else if (offset)
		steps_add(steps, STEP_OFFSET, 0, (int32_t)offset);
}

void steps_load(struct steps *steps, size_t size_bytes, bool is_signed)
{
	struct value_step *last = last_step(steps);
	int32_t offset = 0;

	/* So that loads from one place begin alike. */
	if (last && (last->kind == STEP_OFFSET || last->kind == STEP_REGISTER)) {
		offset = TAKE_LEAVING(last->number, 0);
		steps->count -= last->kind == STEP_OFFSET;
	}
	add_step(steps,
		 (struct value_step){STEP_LOAD, (uint8_t)size_bytes, is_signed, .number = offset});
}

void steps_bits(struct steps *steps, unsigned first, unsigned count, bool is_signed)
{
	if (first > 0 || count < 64)
		add_step(steps, (struct value_step){STEP_BITS, (uint8_t)count, is_signed,
						    .number = (int32_t)first});
}

struct steps steps_of_operand(const struct arg_spec *arg)
{
	struct steps steps = {0};

	if (arg->kind == ARG_UNREADABLE || arg->size_bytes > sizeof(uint64_t)) {
		steps_add(&steps, STEP_STOP, READ_FAILED, 0);
		return steps;
	}
	if (arg->kind == ARG_CONSTANT)
		return steps_of_constant(
			low_bits((uint64_t)arg->offset, 8 * arg->size_bytes, arg->is_signed));
	steps = arg->base == NO_REGISTER ? steps_of_constant(0) : steps_of_register(arg->base, 0);
	if (arg->kind == ARG_REGISTER) {
		steps_bits(&steps, arg->shift, 8 * arg->size_bytes, arg->is_signed);
		return steps;
	}
	if (arg->index != NO_REGISTER) {
		steps_add(&steps, STEP_REGISTER, arg->index, 0);
		steps_join_constant(&steps, STEP_SHIFT_LEFT, arg->shift);
		steps_add(&steps, STEP_ADD, 0, 0);
	}
	steps_offset(&steps, arg->offset);
	steps_load(&steps, arg->size_bytes, arg->is_signed);
	steps.items[steps.count - 1].is_mapped = is_mapped_operand(arg);
	return steps;
}

void steps_stop_unless_zero(struct steps *steps, struct stop stop)
{
	steps_add(steps, STEP_SKIP_IF_ZERO, 1, 0);
	steps_add(steps, STEP_STOP, stop.reading, stop.number);
}

void steps_stop_if_zero(struct steps *steps, struct stop stop)
{
	steps_add(steps, STEP_STOP_IF_ZERO, stop.reading, stop.number);
}

void steps_choose(struct steps *steps, const struct steps *chosen, const struct steps *otherwise)
{
	steps_add(steps, STEP_SKIP_IF_ZERO, chosen->count + 2U, 0);
	steps_append(steps, chosen);
	steps_add(steps, STEP_CONSTANT, 0, 0);
	steps_add(steps, STEP_SKIP_IF_ZERO, otherwise->count, 0);
	steps_append(steps, otherwise);
}

static int growth_of(const struct value_step *step)
{
	if (step->kind <= STEP_COPY)
		return 1;
	return -(step->kind == STEP_SKIP_IF_ZERO || step->kind >= STEP_STOP_IF_ZERO);
}

/* How many steps both begin with, such that those leave one number, and no skip leads past them. */
static size_t shared_count(const struct steps *one, const struct steps *other)
{
	size_t shared = 0;
	size_t skipped_to = 0;
	int depth = 0;

	for (size_t i = 0; i < MIN(one->count, other->count) &&
			   memcmp(&one->items[i], &other->items[i], sizeof(*one->items)) == 0;
	     i++) {
		depth += growth_of(&one->items[i]);
		if (one->items[i].kind == STEP_SKIP_IF_ZERO)
			skipped_to = MAX(skipped_to, i + one->items[i].detail);
		if (depth == 1 && i >= skipped_to)
			shared = i + 1;
	}
	return shared > 1 ? shared : 0;
}

struct steps steps_of_pair(const struct steps *lower, const struct steps *upper)
{
	size_t shared = shared_count(lower, upper);
	struct steps pair = {.has_overflowed = lower->has_overflowed || upper->has_overflowed};

	for (size_t i = 0; i < lower->count; i++) {
		add_step(&pair, lower->items[i]);
		if (i + 1 == shared)
			steps_add(&pair, STEP_COPY, 0, 0);
	}
	if (shared)
		steps_add(&pair, STEP_SWAP, 0, 0);
	for (size_t i = shared; i < upper->count; i++)
		add_step(&pair, upper->items[i]);
	return pair;
}

bool steps_fit(const struct steps *steps)
{
	int depth = 0;

	for (size_t i = 0; i < steps->count; i++)
		if ((depth += growth_of(&steps->items[i])) >
		    (int)COUNT_OF((struct value_stack){0}.items))
			return false;
	return !steps->has_overflowed;
}

bool steps_are_register(const struct steps *steps, unsigned number, int64_t *offset)
{
	*offset = steps->items->number;
	return steps->count == 1 && steps->items->kind == STEP_REGISTER &&
	       steps->items->detail == number;
}

bool steps_are_constant(const struct steps *steps, int64_t *number)
{
	*number = steps->items->number;
	return steps->count == 1 && steps->items->kind == STEP_CONSTANT;
}

bool steps_are_equal(const struct steps *one, const struct steps *other)
{
	return one->count == other->count && one->has_overflowed == other->has_overflowed &&
	       memcmp(one->items, other->items, one->count * sizeof(*one->items)) == 0;
}
