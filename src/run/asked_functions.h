/* Which of a crate's functions the patterns of -f may mean. It takes too many rather than too few.
 */
#pragma once

#include "elf/name_pattern.h"

/* All zeros is an empty one. */
struct asked_functions {
	pattern_list patterns;
	string_list texts;
};

/* One that is no pattern is passed over. */
void asked_functions_add(struct asked_functions *asked, const char *text);
void asked_functions_free(struct asked_functions *asked);

/* A function, as patterns know it. */
struct function_names {
	char *own;
	/* Of the body of an `async fn`, which is named like a closure in that one. Else NULL. */
	char *owner;
	uint64_t stem;
	uint64_t owner_stem;
};

struct function_names function_names_of(const char *symbol, bool is_async_body);
void function_names_free(struct function_names *names);

/* The later, the better. A suffix counts only where no function has that very name. */
enum asking {
	NOT_ASKED,
	ASKED_BY_STANDARD_SUFFIX,
	ASKED_BY_SUFFIX,
	ASKED_BY_GLOB,
	ASKED_BY_NAME,
};

enum asking asking_of(const struct name_pattern *pattern, const struct function_names *names);
