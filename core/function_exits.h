/* Whether a jump of a function is about to leave it. */
#pragma once

#include "core/values.h"

VERIFIED_ONCE int jump_is_taken(uint32_t condition, uint64_t flags)
{
	uint64_t carry = flags;
	uint64_t zero = flags >> 6;
	uint64_t less = flags >> 7 ^ flags >> 11;
	/* A bit for each of O, B, E, BE, S, P, L and LE. An odd condition is the opposite of one.
	 */
	uint64_t truths = (flags >> 11 & 1) | (carry & 1) << 1 | (zero & 1) << 2 |
			  ((carry | zero) & 1) << 3 | (flags >> 7 & 1) << 4 |
			  (flags >> 2 & 1) << 5 | (less & 1) << 6 | ((less | zero) & 1) << 7;

	return (int)((truths >> (condition >> 1 & 7) ^ condition) & 1);
}

SHARED bool is_taken(struct hit *hit, const struct function_step *step)
{
	return step->condition < CONDITION_X86 ||
	       jump_is_taken(step->condition, hit_register(hit, X86_FLAGS));
}

SHARED enum function_exit exit_taken(struct hit *hit, const struct function_step *step)
{
	uint64_t destination = 0;

	if (!is_taken(hit, step))
		return EXIT_NONE;
	if (step->exit != EXIT_COMPUTED)
		return step->exit;
	read_operand(hit, &step->destination, true, &destination);
	destination -= hit_register(hit, PROGRAM_COUNTER);
	if (destination == (uint64_t)step->part_distances[0])
		return EXIT_LOOP;
	for (int i = 0; i < FUNCTION_PARTS; i++)
		if (destination - (uint64_t)step->part_distances[i] < step->part_bytes[i])
			return EXIT_NONE;
	return destination - (uint64_t)step->hooked_distance < step->hooked_bytes
		       ? EXIT_TAIL_CALL
		       : EXIT_UNKNOWN_CALLEE;
}
