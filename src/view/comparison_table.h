/* A comparison as a table. */
#pragma once

#include "base/json.h"
#include "compare/comparison.h"

#define COMPARISON_FORMATS "text|json|csv|markdown"
enum comparison_format { COMPARISON_TEXT, COMPARISON_JSON, COMPARISON_CSV, COMPARISON_MARKDOWN };

struct comparison_style {
	enum comparison_format format;
	/* 0 for all. A table for people leaves unchanged functions out. */
	size_t row_limit;
	/* NAN for none. */
	double fail_above_percent;
};

void print_comparison(FILE *out, const struct comparison *comparison,
		      const struct comparison_style *style);
json_t *compared_object_new(const struct compared_row *row, double fail_above_percent);
