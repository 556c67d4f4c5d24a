/* Runs a seccomp filter, which is classic BPF, as the kernel would. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "core/portable.h"

struct filter_state {
	uint32_t accumulator;
	uint32_t index;
	uint32_t memory[BPF_MEMWORDS];
};

static inline uint32_t filter_load(const struct sock_filter *step, const struct filter_state *state,
				   const struct seccomp_data *call)
{
	uint32_t word = step->k;

	if (BPF_MODE(step->code) == BPF_ABS)
		__builtin_memcpy(&word, (const char *)call + step->k, sizeof(word));
	else if (BPF_MODE(step->code) == BPF_MEM)
		word = state->memory[step->k];
	else if (BPF_MODE(step->code) == BPF_LEN)
		word = sizeof(*call);
	return word;
}

static inline uint32_t filter_compute(uint32_t operation, uint32_t left, uint32_t right)
{
	switch (operation) {
	case BPF_ADD:
		return left + right;
	case BPF_SUB:
		return left - right;
	case BPF_MUL:
		return left * right;
	case BPF_DIV:
		return right ? left / right : 0;
	case BPF_AND:
		return left & right;
	case BPF_OR:
		return left | right;
	case BPF_XOR:
		return left ^ right;
	case BPF_LSH:
		return left << (right & 31);
	case BPF_RSH:
		return left >> (right & 31);
	default:
		return -left;
	}
}

static inline uint32_t filter_jump_distance(const struct sock_filter *step, uint32_t left,
					    uint32_t right)
{
	switch (BPF_OP(step->code)) {
	case BPF_JA:
		return step->k;
	case BPF_JEQ:
		return left == right ? step->jt : step->jf;
	case BPF_JGT:
		return left > right ? step->jt : step->jf;
	case BPF_JGE:
		return left >= right ? step->jt : step->jf;
	default:
		return left & right ? step->jt : step->jf;
	}
}

static inline bool filter_step_is_in_bounds(const struct sock_filter *step, uint32_t steps_left)
{
	uint32_t kind = BPF_CLASS(step->code);
	bool is_load = kind == BPF_LD || kind == BPF_LDX;

	if (kind == BPF_JMP)
		return BPF_OP(step->code) == BPF_JA
			       ? step->k < steps_left
			       : step->jt < steps_left && step->jf < steps_left;
	if (is_load && BPF_MODE(step->code) == BPF_ABS)
		return step->k <= sizeof(struct seccomp_data) - sizeof(uint32_t);
	if (kind == BPF_ST || kind == BPF_STX || (is_load && BPF_MODE(step->code) == BPF_MEM))
		return step->k < BPF_MEMWORDS;
	return true;
}

/* Whether it ends, and its operands are in range. The kernel accepts no other. */
static inline bool filter_is_in_bounds(const struct sock_filter *program, uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		if (!filter_step_is_in_bounds(&program[i], length - i - 1))
			return false;
	return length > 0 && BPF_CLASS(program[length - 1].code) == BPF_RET;
}

/* The program must be in bounds. */
static inline uint32_t filter_run(const struct sock_filter *program,
				  const struct seccomp_data *call, struct filter_state *state)
{
	/* It also checks that no word of the memory is read before it is written. */
	state->accumulator = state->index = 0;
	for (const struct sock_filter *step = program;; step++) {
		uint32_t operand = BPF_SRC(step->code) == BPF_X ? state->index : step->k;

		switch (BPF_CLASS(step->code)) {
		case BPF_LD:
			state->accumulator = filter_load(step, state, call);
			break;
		case BPF_LDX:
			state->index = filter_load(step, state, call);
			break;
		case BPF_ST:
			state->memory[step->k] = state->accumulator;
			break;
		case BPF_STX:
			state->memory[step->k] = state->index;
			break;
		case BPF_ALU:
			if (BPF_OP(step->code) == BPF_DIV && operand == 0)
				return SECCOMP_RET_KILL_THREAD;
			state->accumulator =
				filter_compute(BPF_OP(step->code), state->accumulator, operand);
			break;
		case BPF_JMP:
			step += filter_jump_distance(step, state->accumulator, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step->code) == BPF_A ? state->accumulator : step->k;
		default:
			if (BPF_MISCOP(step->code) == BPF_TAX)
				state->index = state->accumulator;
			else
				state->accumulator = state->index;
		}
	}
}

static inline uint32_t filter_verdict(const struct sock_filter *program,
				      const struct seccomp_data *call)
{
	return filter_run(program, call, &(struct filter_state){0});
}

/* Whether the process lives on after that verdict, and knows what became of the call. */
static inline bool verdict_is_harmless(uint32_t verdict)
{
	uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;

	/* An errno of 0 would pass for a success. */
	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
	       (action == SECCOMP_RET_ERRNO && (verdict & SECCOMP_RET_DATA));
}
