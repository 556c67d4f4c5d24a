#include "code/function_code.h"

const char *function_code_add(struct function_code *function, struct code_map *map,
			      struct code_part part)
{
	if (function->part_count == MAX_FUNCTION_PARTS)
		return "it is spread over too many parts";
	return code_map_decode(map, part, &function->parts[function->part_count++]);
}

void function_code_free(struct function_code *function)
{
	FOR_EACH_PART (part, function)
		listing_free(part);
}
