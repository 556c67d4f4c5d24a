/* What becomes of a value that nothing more is applied to: a number or a text, and its notation. */
#pragma once

#include "values/compiler.h"

/* A value that has been read, and whose text is not yet fetched. */
struct reading_plan {
	struct compiled_value value;
	/* Of a text or a list, in bytes. The value's own steps then give its address. */
	struct steps length;
};

/* False if it has no label, as a struct. It looks inside wrappers and references. */
bool plan_reading(struct value *value, struct reading_plan *plan);
struct reading_plan plan_plain_reading(struct value *value, enum plain_type type);
/* A text at an address, with a length unless that is NULL. */
struct reading_plan plan_text(struct steps address, const struct steps *length);
