/* Draws the parts of `top`. */
#pragma once

#include "view/top/board.h"

void draw_column_heads(int line, const struct board *board, enum board_column sorted_by,
		       bool is_reversed);
void draw_span_row(int line, const struct board *board, const struct board_row *row,
		   bool is_chosen);

/* The histogram, heat map, labels and slow calls of one span. `slow_note` stands in for no calls.
 */
void draw_span_details(int line, int height, const struct board *board, const struct board_row *row,
		       const char *slow_note);

void draw_help(int line);
