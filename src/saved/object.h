/* One interval's fields, which JSON and CSV share, as a row. */
#pragma once

#include "base/json.h"
#include "saved/reader.h"

int read_saved_object(struct saved_reader *reader, json_t *object);
/* Sets the current run's interval from an "interval" field, if there is one. */
void read_saved_interval(struct saved_reader *reader, const json_t *object);
