/* A JSON object as a row of RFC 4180 CSV that a spreadsheet will not run. */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* Prints the keys or the values, and takes the reference. */
void csv_print_row(FILE *out, json_t *row, bool is_header);
