#include "session/inlined_code.h"

#include <sys/param.h>

static int compare_ranges(const void *left, const void *right)
{
	const struct function_range *a = left;
	const struct function_range *b = right;

	return COMPARE(a->file_id, b->file_id) ?: COMPARE(a->start, b->start);
}

uint32_t inlined_code_number(struct inlined_code *code, const struct doubtful_function *function)
{
	char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", function->name);

	return name_table_add(&code->ids, id);
}

void inlined_code_update(struct inlined_code *code, const struct function_request *request)
{
	if (code->taken_count == request->doubtful.count)
		return;
	while (code->taken_count < request->doubtful.count) {
		const struct doubtful_function *function =
			&request->doubtful.items[code->taken_count++];
		uint32_t number = inlined_code_number(code, function);

		VEC_FOR (part, function->code)
			*VEC_PUSH(code->ranges) = (struct function_range){
				function->file_id,  part->start,
				part->end,	    .rank = part->rank,
				.function = number, .is_hooked = !function->doubt};
	}
	VEC_SORT(code->ranges, compare_ranges);
	VEC_FOR (range, code->ranges)
		range->reach = range > code->ranges.items && range[-1].file_id == range->file_id
				       ? MAX(range[-1].reach, range->end)
				       : range->end;
}

static int compare_innermost_first(const void *left, const void *right)
{
	return COMPARE((*(const struct function_range *const *)right)->rank,
		       (*(const struct function_range *const *)left)->rank);
}

void inlined_code_find(struct inlined_code *code, uint64_t file_id, uint64_t address)
{
	const struct function_range wanted = {file_id, .start = address};
	size_t after = VEC_LOWER_BOUND(range, code->ranges, compare_ranges(range, &wanted) <= 0);

	code->found.count = 0;
	while (after-- > 0) {
		const struct function_range *range = &code->ranges.items[after];

		if (range->file_id != file_id || range->reach <= address)
			break;
		if (range->end > address)
			*VEC_PUSH(code->found) = range;
	}
	VEC_SORT(code->found, compare_innermost_first);
}

void inlined_code_free(struct inlined_code *code)
{
	name_table_free(&code->ids);
	VEC_FREE(code->ranges);
	VEC_FREE(code->found);
}
