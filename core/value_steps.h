/*
 * How a hit finds a value: a short list of steps on a stack of four numbers. rust_perf compiles
 * them from a probe's operands, or from the debug information. No step leads backwards.
 */
#pragma once

#include "core/portable.h"

enum { MAX_VALUE_STEPS = 32, MAX_SITE_STEPS = 128 };

/* Beside those of site.h. A vector register gives its low half. */
enum {
	FIRST_VECTOR_REGISTER = 64,
	VECTOR_REGISTERS = 16,
	ADDRESS_OF_ERRNO = 80,
	/* What the caller passed for a result that lies in memory. */
	ADDRESS_OF_RESULT,
};

/* The kernel engine cannot read these. */
SHARED bool is_register_of_agent(uint32_t number)
{
	return number >= FIRST_VECTOR_REGISTER && number <= ADDRESS_OF_ERRNO;
}

enum step_kind {
	/* These three push a number: register `detail` plus `number`, `number`, or the top one. */
	STEP_REGISTER,
	STEP_CONSTANT,
	STEP_COPY,
	/* These change the top one. A load is of `detail` bytes, at the top one plus `number`. */
	STEP_HIGH_HALF,
	STEP_OFFSET,
	STEP_LOAD,
	/* `detail` bits, from bit `number` up. */
	STEP_BITS,
	STEP_HIGHEST_BIT,
	STEP_SWAP,
	/* This drops the top one. If that was 0, the next `detail` steps are left out. */
	STEP_SKIP_IF_ZERO,
	/* There is no value. `detail` is an `enum value_reading`, and `number` tells which is
	   absent. */
	STEP_STOP,
	/* This drops the top one, and does the same if that was 0. */
	STEP_STOP_IF_ZERO,
	/* These join the top two, the lower one first. None knows of signs. */
	STEP_ADD,
	STEP_SUBTRACT,
	STEP_MULTIPLY,
	STEP_DIVIDE,
	STEP_AND,
	STEP_OR,
	STEP_XOR,
	STEP_SHIFT_LEFT,
	STEP_SHIFT_RIGHT,
	STEP_MINIMUM,
};

struct value_step {
	uint8_t kind;
	uint8_t detail;
	/* Of a load, or of bits. */
	bool is_signed;
	/* Of a load: it cannot fail. */
	bool is_mapped;
	int32_t number;
};

enum value_reading {
	READ_OK,
	/* The hit has no such value, which is no failure. */
	READ_NOTHING,
	READ_FAILED,
	/* It is None, or NULL. */
	READ_ABSENT,
};

struct value_stack {
	/* The top one first. */
	uint64_t items[4];
	uint32_t next_step;
};

SHARED void value_stack_push(struct value_stack *stack, uint64_t number)
{
	stack->items[3] = stack->items[2];
	stack->items[2] = stack->items[1];
	stack->items[1] = stack->items[0];
	stack->items[0] = number;
}

SHARED uint64_t value_stack_pop(struct value_stack *stack)
{
	uint64_t top = stack->items[0];

	stack->items[0] = stack->items[1];
	stack->items[1] = stack->items[2];
	stack->items[2] = stack->items[3];
	return top;
}

SHARED uint64_t low_bits(uint64_t number, uint32_t count, bool is_signed)
{
	uint32_t spare = (64 - count) & 63;

	number <<= spare;
	return is_signed ? (uint64_t)((int64_t)number >> spare) : number >> spare;
}

SHARED uint64_t highest_bit(uint64_t number)
{
	for (uint32_t shift = 1; shift < 64; shift *= 2)
		number |= number >> shift;
	return number - (number >> 1);
}

SHARED uint64_t joined_numbers(enum step_kind kind, uint64_t left, uint64_t right)
{
	switch (kind) {
	case STEP_ADD:
		return left + right;
	case STEP_SUBTRACT:
		return left - right;
	case STEP_MULTIPLY:
		return left * right;
	case STEP_DIVIDE:
		return right ? left / right : 0;
	case STEP_AND:
		return left & right;
	case STEP_OR:
		return left | right;
	case STEP_XOR:
		return left ^ right;
	case STEP_SHIFT_LEFT:
		return left << (right & 63);
	case STEP_SHIFT_RIGHT:
		return left >> (right & 63);
	default:
		return left < right ? left : right;
	}
}

/* For any step but those that read a register or memory. */
SHARED enum value_reading compute_step(struct value_stack *stack, struct value_step step)
{
	uint64_t number = (uint64_t)(int64_t)step.number;
	uint64_t top = stack->items[0];

	switch (step.kind) {
	case STEP_CONSTANT:
		value_stack_push(stack, number);
		break;
	case STEP_COPY:
		value_stack_push(stack, top);
		break;
	case STEP_HIGH_HALF:
		stack->items[0] = number << 32 | (uint32_t)top;
		break;
	case STEP_OFFSET:
		stack->items[0] += number;
		break;
	case STEP_BITS:
		stack->items[0] = low_bits(top >> (number & 63), step.detail, step.is_signed);
		break;
	case STEP_HIGHEST_BIT:
		stack->items[0] = highest_bit(top);
		break;
	case STEP_SWAP:
		stack->items[0] = stack->items[1];
		stack->items[1] = top;
		break;
	case STEP_SKIP_IF_ZERO:
		stack->next_step += value_stack_pop(stack) ? 0 : step.detail;
		break;
	case STEP_STOP:
	case STEP_STOP_IF_ZERO:
		if (step.kind == STEP_STOP_IF_ZERO && value_stack_pop(stack))
			break;
		stack->items[0] = number;
		return step.detail;
	default:
		value_stack_pop(stack);
		stack->items[0] = joined_numbers(step.kind, stack->items[0], top);
	}
	return READ_OK;
}
